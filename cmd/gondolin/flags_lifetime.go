package main

import (
	"context"
	"time"

	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/internal/duration"
	"github.com/gondolin/gondolin/runtime/vm"
)

// lifetimeFlags say when a sandbox in the background stops by itself.
type lifetimeFlags struct{ idle duration.Duration }

func init() { registerFlags(stageFlags, func() flagGroup { return &lifetimeFlags{} }) }

func (*lifetimeFlags) section() string { return sectionMachine }

func (f *lifetimeFlags) define(flags *pflag.FlagSet) {
	flags.Var(&f.idle, "idle-timeout", "stop a sandbox in the background after this long without a client (for shell: 15m)")
}

func (f *lifetimeFlags) configure(_ context.Context, _ *app, l *launch) error {
	if l.flags.set.Changed("share-workspace") && !l.flags.set.Changed("idle-timeout") {
		f.idle = duration.Duration(shellIdleTimeout)
	}
	if f.idle > 0 && l.flags.background {
		l.onStart = append(l.onStart, func(_ context.Context, sandbox *vm.Sandbox) error { return sandbox.StopWhenIdle(time.Duration(f.idle)) })
	}
	return nil
}
