package main

import "github.com/spf13/cobra"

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
	arrangeHelp(root)
	app.addCompletions(root)
	classifyUsage(root)
	return root
}
