package main

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/gondolin/gondolin/internal/mcpserver"
	"github.com/gondolin/gondolin/internal/policyfile"
	"github.com/gondolin/gondolin/runtime/vm"
)

func init() { register(newMCPCommand) }

func newMCPCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp [flags]",
		Short: "Offer a sandbox to a model, as a Model Context Protocol server on stdio",
		Long: `Offer a sandbox to a model, as a Model Context Protocol server on standard input
and output. It has no network and no host folder until flags or a policy give it
some, and the model cannot add to them. It reads GONDOLIN_POLICY.`,
		Args: cobra.NoArgs,
	}
	flags := addSandboxFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		store, err := app.store()
		if err = errors.Join(err, flags.setHarnessDefaults()); err != nil {
			return err
		}
		// The operator should hear of a broken policy now, not the model later.
		if flags.policy.path != "" {
			if _, err := policyfile.Load(flags.policy.path); err != nil {
				return err
			}
		}
		var last string
		err = mcpserver.Serve(cmd.Context(), &mcp.StdioTransport{}, mcpserver.Config{
			Version: readVersion().Version,
			Store:   store,
			Start: func(ctx context.Context, launch mcpserver.Launch) (*vm.Sandbox, func() error, error) {
				sandbox, stop, err := startForModel(ctx, app, flags.given, launch)
				if err == nil {
					last = cmp.Or(sandbox.Name(), sandbox.ID())
				}
				return sandbox, stop, err
			},
		})
		if last != "" {
			mentionChanges(app, last)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}
	return cmd
}

func startForModel(ctx context.Context, app *app, given settings, launch mcpserver.Launch) (*vm.Sandbox, func() error, error) {
	if !launch.Resume.IsZero() {
		given = append(given.without(sourceFlagNames...), setting{"resume", launch.Resume.String()})
	}
	if launch.Inherit != "" {
		given = settings{{"inherit-layers", launch.Inherit}}.over(given)
	}
	flags, err := memo{Flags: given, Closed: true}.flags()
	if err != nil {
		return nil, nil, err
	}
	flags.audit, flags.succeeded = launch.Audit, true
	return flags.start(ctx, app)
}
