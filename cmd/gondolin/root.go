package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/internal/suggest"
)

// commands holds the constructor of each top-level command.
var commands []func(*app) *cobra.Command

// register adds a top-level command. Every constructor runs at every start, so
// it should only describe its command and leave all work to RunE.
func register(constructor func(*app) *cobra.Command) { commands = append(commands, constructor) }

func newRootCommand(app *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "gondolin",
		Short: "Run untrusted code in disposable Linux VMs",
		Long: `Gondolin runs untrusted code in small disposable Linux VMs whose network,
secrets and files the host controls, and builds their images from recipes.

State lives under $GONDOLIN_HOME (default: $XDG_DATA_HOME/gondolin).`,
		Version:       readVersion().Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(explainFlagError)
	for _, constructor := range commands {
		root.AddCommand(constructor(app))
	}
	root.InitDefaultCompletionCmd()
	classifyUsage(root)
	return root
}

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
		if err != nil && strings.Contains(err.Error(), "arg(s)") { // Cobra only counts.
			err = fmt.Errorf("the wrong number of arguments; write: %s", strings.TrimSuffix(cmd.UseLine(), " [flags]"))
		}
		if err = errors.Join(err, cmd.ValidateRequiredFlags(), rewordConflict(cmd.ValidateFlagGroups())); err != nil {
			return usageErrorf("%w", err)
		}
		return nil
	}
	for _, sub := range cmd.Commands() {
		classifyUsage(sub)
	}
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
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(append(names, sub.Name()), sub.Aliases...)
	}
	return usageErrorf("unknown command %q%s", args[0], suggest.Hint(args[0], names))
}

func explainFlagError(cmd *cobra.Command, err error) error {
	name, unknown := strings.CutPrefix(err.Error(), "unknown flag: ")
	if !unknown {
		return usageErrorf("%w", err)
	}
	if args := cmd.Flags().Args(); !cmd.HasParent() && len(args) > 0 {
		return rejectUnknownCommand(cmd, args)
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
	return usageErrorf("%w%s", err, suggest.Hint(name, names))
}
