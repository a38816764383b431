package main

import (
	"github.com/spf13/cobra"

	"github.com/gondolin/gondolin/build"
	"github.com/gondolin/gondolin/cache"
)

// newBuildCacheCommand offers the TypeScript Gondolin's `build cache`.
func newBuildCacheCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{Use: "cache", Short: "The TypeScript Gondolin's names for work on the store"}
	rm := &cobra.Command{
		Use:   "rm",
		Short: "Do what `gondolin cache gc` does",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return app.collect(cmd.Context(), cmd.OutOrStdout(), cache.Collection{}, false)
		},
	}
	rm.Flags().BoolP("yes", "y", false, "accepted, but nothing is asked")
	cmd.AddCommand(newCacheInfoCommand(app), rm, newBuildCacheUpdateCommand(app))
	return cmd
}

func newBuildCacheUpdateCommand(app *app) *cobra.Command {
	f := buildFlags{buildOptions: buildOptions{Config: build.Config{Update: true}}}
	cmd := &cobra.Command{
		Use:   "update",
		Short: "Fetch a recipe's indexes again, and list the packages that they now give",
		Long: `Fetch a recipe's indexes again, and list the packages that they now give.
A recipe that has a lock goes on following it until build --update.`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&f.config, "config", "", "the recipe's `FILE`")
	cmd.Flags().Var((*archValue)(&f.Arch), "arch", "x86_64 or aarch64 instead of the recipe's architecture")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		f.dryRun = true
		return f.run(cmd.Context(), app, args, cmd.OutOrStdout())
	}
	return cmd
}
