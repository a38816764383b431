package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// optionalValues tells, for each flag whose value may be left out, whether a word
// looks like that value rather than like a command or a sandbox's name.
var optionalValues = map[string]func(word string) bool{}

// joinOptionalValues turns "--listen ADDRESS" into "--listen=ADDRESS", the only
// form that pflag takes. It leaves the guest's command alone.
func joinOptionalValues(root *cobra.Command, args []string) []string {
	cmd, _, err := root.Find(args)
	if err != nil {
		return args
	}
	takesCommand := strings.Contains(cmd.Use, "COMMAND")
	wordsOfPath := strings.Count(cmd.CommandPath(), " ")
	args = slices.Clone(args)
	for i := 0; i+1 < len(args) && args[i] != "--"; i++ {
		name, isLong := strings.CutPrefix(args[i], "--")
		flag, next := cmd.Flags().Lookup(name), args[i+1]
		if !isLong && len(args[i]) == 2 && args[i][0] == '-' {
			flag = cmd.Flags().ShorthandLookup(args[i][1:])
		}
		switch {
		case !strings.HasPrefix(args[i], "-"):
			if wordsOfPath--; wordsOfPath < 0 && takesCommand {
				return args
			}
		case flag == nil:
		case flag.NoOptDefVal == "":
			i++ // The next word is its value, whatever it looks like.
		case optionalValues[name] != nil && !strings.HasPrefix(next, "-") && optionalValues[name](next):
			args = slices.Replace(args, i, i+2, args[i]+"="+next)
		}
	}
	return args
}
