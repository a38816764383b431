package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const (
	helpWidth = 100
	// sectionKey is the annotation that puts a flag under a heading.
	sectionKey = "section"
)

// The headings of a command's flags, in their order.
const (
	sectionOwn     = "Flags"
	sectionSource  = "Source"
	sectionMachine = "Machine"
	sectionProcess = "Process"
	sectionFiles   = "Files"
	sectionNetwork = "Network"
	sectionSSH     = "SSH from the guest"
	sectionWaysIn  = "Ways in"
	sectionPolicy  = "Policy"
)

var sections = []string{sectionOwn, sectionSource, sectionMachine, sectionProcess, sectionFiles, sectionNetwork, sectionSSH, sectionWaysIn, sectionPolicy}

var commandGroups = []struct {
	title string
	names []string
}{
	{"Sandboxes:", []string{"exec", "bash", "start", "list", "attach", "cp", "logs", "changes", "snapshot", "fork", "stop", "rm"}},
	{"Images:", []string{"init", "lock", "build", "image", "cache"}},
	{"Agents:", []string{"shell", "mcp", "policy"}},
}

func init() { cobra.AddTemplateFunc("flagSections", flagSections) }

// arrangeHelp puts commands and flags under headings.
func arrangeHelp(root *cobra.Command) {
	for _, group := range commandGroups {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range root.Commands() {
			if slices.Contains(group.names, cmd.Name()) {
				cmd.GroupID = group.title
			}
		}
	}
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), "Flags:\n{{.LocalFlags.FlagUsages", "{{flagSections .LocalFlags", 1))
	root.SetHelpCommand(&cobra.Command{
		Use:   "help [COMMAND]",
		Short: "Describe a command",
		RunE: func(_ *cobra.Command, args []string) error {
			cmd, rest, err := root.Find(args)
			if err != nil {
				return usageErrorf("%w", err)
			}
			if err := rejectUnknownCommand(cmd, rest); err != nil {
				return err
			}
			cmd.InitDefaultHelpFlag()
			return cmd.Help()
		},
	})
}

func flagSections(flags *pflag.FlagSet) (text string) {
	for _, section := range sections {
		own := pflag.NewFlagSet(section, pflag.ContinueOnError)
		flags.VisitAll(func(flag *pflag.Flag) {
			if cmp.Or(strings.Join(flag.Annotations[sectionKey], ""), sectionOwn) == section {
				own.AddFlag(flag)
			}
		})
		if own.HasAvailableFlags() {
			text += section + ":\n" + own.FlagUsagesWrapped(helpWidth) + "\n"
		}
	}
	return text
}
