package main

import (
	"github.com/spf13/cobra"
)

func init() { register(newLogsCommand) }

func newLogsCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs SANDBOX",
		Short: "Print a sandbox's console, its boot commands' output and its host's notes",
		Args:  cobra.ExactArgs(1),
	}
	follow := cmd.Flags().BoolP("follow", "f", false, "go on printing until the sandbox stops")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		registry, err := app.sandboxes()
		if err != nil {
			return err
		}
		return registry.PrintLog(cmd.Context(), cmd.OutOrStdout(), args[0], *follow)
	}
	return cmd
}
