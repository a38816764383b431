package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/sandboxes"
	"github.com/gondolin/gondolin/runtime/vm"
)

// snapshotCommands holds the constructor of each command below `snapshot`.
var snapshotCommands []func(*app) *cobra.Command

func init() { register(newSnapshotCommand) }

func newSnapshotCommand(app *app) *cobra.Command {
	var options vm.SnapshotOptions
	cmd := &cobra.Command{
		Use:   "snapshot SANDBOX",
		Short: "Save a sandbox, or work on snapshots",
		Long: `Save every change to a sandbox's root disk, stop the sandbox, and print the
snapshot's ID. Any number of sandboxes can then --resume it. Mounts are left out.
If the snapshot fails, the sandbox goes on running.`,
		Example: "  gondolin snapshot work --name ready\n  gondolin exec --resume ready -- make test",
		Args:    cobra.ExactArgs(1),
	}
	cmd.Flags().StringVar(&options.Name, "name", "", "a `NAME` for the snapshot")
	cmd.Flags().StringVarP(&options.Output, "output", "o", "", "also write the snapshot to this `FILE`")
	cmd.Flags().BoolVar(&options.Bundle, "bundle", false, "put the image into the snapshot, so that it resumes anywhere")
	cmd.Flags().BoolVar(&options.WithMemory, "with-memory", false, "save the running processes too")
	keep := cmd.Flags().Bool("keep", false, "leave the sandbox running")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		sandbox, err := openForSnapshot(ctx, app, args[0], options)
		if err != nil {
			return err
		}
		defer sandbox.Close()
		id, err := takeSnapshot(ctx, app, sandbox, options)
		if err != nil {
			return err
		}
		if !*keep {
			err = sandbox.Stop(ctx)
		}
		_, printErr := fmt.Fprintln(cmd.OutOrStdout(), id)
		return errors.Join(err, printErr)
	}
	for _, constructor := range snapshotCommands {
		cmd.AddCommand(constructor(app))
	}
	return cmd
}

// openForSnapshot starts a stopped sandbox for the moment, with no network and no
// mount, so that its file system's journal is replayed.
func openForSnapshot(ctx context.Context, app *app, ref string, options vm.SnapshotOptions) (*vm.Sandbox, error) {
	entry, err := app.findSandbox(ctx, ref)
	if err != nil || entry.State != sandboxes.Stopped || entry.Name == "" || options.WithMemory {
		return vm.Connect(ctx, "", ref)
	}
	return vm.Start(ctx, vm.Config{Name: entry.Name, Accel: defaultAccel(), Logger: app.log})
}

func takeSnapshot(ctx context.Context, app *app, sandbox *vm.Sandbox, options vm.SnapshotOptions) (cache.Digest, error) {
	id, err := sandbox.Snapshot(ctx, options)
	if mounts := sandbox.Mounts(); err == nil && len(mounts) > 0 {
		app.log.Warn(fmt.Sprintf("the snapshot of %s leaves out its mounts: %s", cmp.Or(sandbox.Name(), sandbox.ID()), strings.Join(mounts, ", ")))
	}
	return id, err
}
