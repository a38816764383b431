package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/internal/suggest"
)

// Our words for what people bring from container tools and shells.
var (
	foreignCommands = map[string]string{"run": "exec", "images": "image ls", "pull": "image pull", "push": "image push", "rmi": "image rm", "kill": "stop"}
	foreignFlags    = map[string]string{
		"i": "standard input is always passed on, so leave it out",
		"c": "put a shell after --, as in: -- sh -c 'COMMAND'",
		"d": "`gondolin start` runs a sandbox in the background",
		"v": "use --mount-hostfs HOST:GUEST",
		"p": "use --publish PORT:GUESTPORT",
		"w": "use --cwd DIR",
	}
)

// classifyUsage makes whatever cobra finds wrong with a command line a usage
// error, for a command and all below it.
func classifyUsage(cmd *cobra.Command) {
	if !cmd.Runnable() {
		// Left alone, a group answers a mistyped subcommand with help and success.
		cmd.Args = rejectUnknownCommand
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	checkArgs := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		var err error
		if checkArgs != nil {
			err = checkArgs(cmd, args)
		}
		// Cobra only counts, or takes an argument too many for a command.
		if err != nil && (strings.Contains(err.Error(), "arg(s)") || strings.HasSuffix(err.Error(), strconv.Quote(cmd.CommandPath()))) {
			err = fmt.Errorf("the wrong number of arguments; write: %s", strings.TrimSuffix(cmd.UseLine(), " [flags]"))
			if len(args) > 0 && commandHint(cmd, args[0]) != "" {
				err = rejectUnknownCommand(cmd, args)
			}
		}
		if err = errors.Join(err, rejectEmptyFlags(cmd.Flags()), cmd.ValidateRequiredFlags(), rewordConflict(cmd.ValidateFlagGroups())); err != nil {
			return usageErrorf("%w", err)
		}
		return nil
	}
	for _, sub := range cmd.Commands() {
		classifyUsage(sub)
	}
}

// rejectEmptyFlags keeps a script's unset variable from passing for a flag that was
// left out: --in "" would run the command in a fresh sandbox with an open network.
func rejectEmptyFlags(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(flag *pflag.Flag) {
		if _, perCommand := flag.Value.(lastCommandValue); !perCommand && flag.Value.Type() == "string" && flag.Value.String() == "" {
			err = errors.Join(err, usageErrorf("--%s is empty; give it a value, or leave it out", flag.Name))
		}
	})
	return err
}

// rewordConflict shortens cobra's message about flags that exclude each other.
func rewordConflict(err error) error {
	if err == nil {
		return nil
	}
	_, names, _ := strings.Cut(err.Error(), "none of the others can be; [")
	if names, ok := strings.CutSuffix(names, "] were all set"); ok {
		return fmt.Errorf("--%s exclude each other; give one", strings.ReplaceAll(names, " ", " and --"))
	}
	return err
}

func rejectUnknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return usageErrorf("unknown command %q%s", args[0], commandHint(cmd, args[0]))
}

func commandHint(cmd *cobra.Command, word string) string {
	if ours, known := foreignCommands[word]; known && !cmd.HasParent() {
		return fmt.Sprintf("; did you mean %q?", ours)
	}
	var names []string
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			names = append(append(names, sub.Name()), sub.Aliases...)
		}
	}
	return suggest.Hint(word, names)
}

func explainFlagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return explainValue(invalid)
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return usageErrorf("%w", err)
	}
	if args := cmd.Flags().Args(); !cmd.HasParent() && len(args) > 0 {
		return rejectUnknownCommand(cmd, args)
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			names = append(names, "--"+flag.Name)
		}
	})
	name, letters := unknown.GetSpecifiedName(), unknown.GetSpecifiedShortnames()
	if slices.Contains(names, "--"+letters) {
		return usageErrorf("unknown flag: -%s; did you mean %q?", letters, "--"+letters)
	}
	if advice := foreignFlags[name]; advice != "" && len(letters) <= len("it") && cmd.Flags().Lookup("in") != nil {
		return usageErrorf("unknown flag: -%s; %s", name, advice)
	}
	return usageErrorf("%w%s", err, suggest.Hint("--"+cmp.Or(letters, name), names))
}

// explainValue says what a flag takes, where pflag would quote strconv.
func explainValue(invalid *pflag.InvalidValueError) error {
	flag, cause := invalid.GetFlag(), invalid.Unwrap()
	switch _, fromStrconv := errors.AsType[*strconv.NumError](cause); {
	case fromStrconv && flag.Value.Type() == "bool":
		cause = errors.New("give true, false or no value")
	case fromStrconv && flag.Value.Type() == "uint16":
		cause = errors.New("give a port from 0 to 65535")
	case fromStrconv:
		cause = errors.New("give a whole number")
	default:
		return usageErrorf("--%s: %w", flag.Name, cause)
	}
	return usageErrorf("--%s %q: %w", flag.Name, invalid.GetValue(), cause)
}
