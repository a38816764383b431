package main

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/runtime/audit"
	"github.com/gondolin/gondolin/runtime/vm"
)

// statusNoSandbox says that a sandbox could not be had, or was lost.
const statusNoSandbox = 125

// A flagGroup is the sandbox flags of one subject, which a file of its own registers.
type flagGroup interface {
	// section is the heading that its flags have in the help.
	section() string
	define(*pflag.FlagSet)
	// configure adds what its flags say to the launch. It runs in the process
	// that will serve the sandbox.
	configure(context.Context, *app, *launch) error
}

// flagStage orders the groups. All come after the policy file, and add to it.
type flagStage int

const (
	stageFlags flagStage = iota
	stageLast
)

var flagGroups [stageLast + 1][]func() flagGroup

func registerFlags(stage flagStage, constructor func() flagGroup) {
	flagGroups[stage] = append(flagGroups[stage], constructor)
}

// launch is a sandbox in the making.
type launch struct {
	config vm.Config
	flags  *sandboxFlags
	// closed makes the network allow nothing where no flag speaks of it.
	closed bool
	// onStart runs, in order, once the sandbox is up and before it is announced.
	onStart []func(context.Context, *vm.Sandbox) error
	// onExit runs, last first, after the sandbox has stopped or failed to start.
	onExit []func()
}

func (l *launch) exit() {
	for _, hook := range slices.Backward(l.onExit) {
		hook()
	}
}

// sandboxFlags are the flags that describe a sandbox, the same on every command
// that starts one.
type sandboxFlags struct {
	set     *pflag.FlagSet
	groups  []flagGroup
	policy  policyFlags
	source  sourceFlags
	process processFlags
	// given lists the flags as they were typed.
	given settings
	// closed is as in launch.
	closed bool
	// audit also gets the sandbox's decisions.
	audit audit.Sink
	// background is set in a sandbox's own process.
	background bool
	// discreet keeps a start's notes off standard error unless it fails.
	discreet bool
	// succeeded says that another sandbox may take over this one's layers when it stops.
	succeeded bool
}

func newSandboxFlags() *sandboxFlags {
	f := &sandboxFlags{set: pflag.NewFlagSet("sandbox", pflag.ContinueOnError)}
	f.groups = []flagGroup{&f.policy, &f.process}
	for _, constructors := range flagGroups {
		for _, constructor := range constructors {
			f.groups = append(f.groups, constructor())
		}
	}
	// The source comes last, since it may build an image.
	f.groups = append(f.groups, &f.source)
	for _, group := range f.groups {
		own := pflag.NewFlagSet(group.section(), pflag.ContinueOnError)
		group.define(own)
		own.VisitAll(func(flag *pflag.Flag) {
			flag.Value = recordedValue{flag.Value, flag.Name, &f.given}
			flag.DefValue = "" // Each says its default in words.
			flag.Annotations = map[string][]string{sectionKey: {group.section()}}
		})
		f.set.AddFlagSet(own)
	}
	return f
}

func addSandboxFlags(cmd *cobra.Command) *sandboxFlags {
	f := newSandboxFlags()
	cmd.Flags().AddFlagSet(f.set)
	return f
}

// start starts a sandbox that this process serves. The caller calls stop.
func (f *sandboxFlags) start(ctx context.Context, app *app) (_ *vm.Sandbox, stop func() error, err error) {
	l := &launch{config: vm.Config{Name: f.source.name, Logger: app.log, Audit: f.audit}, flags: f, closed: f.closed}
	var sandbox *vm.Sandbox
	stop = func() (err error) {
		defer l.exit()
		if sandbox != nil {
			err = sandbox.Close()
		}
		return err
	}
	if sandbox, err = f.launch(ctx, app, l); err != nil {
		return nil, nil, noSandbox(errors.Join(err, stop()))
	}
	return sandbox, stop, nil
}

func (f *sandboxFlags) launch(ctx context.Context, app *app, l *launch) (*vm.Sandbox, error) {
	for _, group := range f.groups {
		if err := group.configure(ctx, app, l); err != nil {
			return nil, err
		}
	}
	unlock, err := app.lockSettings(ctx, f.source.name)
	if err != nil {
		return nil, err
	}
	defer unlock()
	earlier, err := app.named(ctx, f.source.name)
	if err != nil {
		return nil, err
	}
	sandbox, err := vm.Start(ctx, l.config)
	if err != nil {
		return nil, err
	}
	for _, hook := range l.onStart {
		if err == nil {
			err = hook(ctx, sandbox)
		}
	}
	// A start that fails changes nothing, or the next would inherit the flag that spoilt it.
	if err == nil {
		return sandbox, app.remember(ctx, sandbox.ID(), memo{Flags: f.given, Closed: f.closed})
	}
	if earlier != nil {
		return sandbox, err
	}
	return nil, errors.Join(err, sandbox.Close(), removeIfLeft(context.WithoutCancel(ctx), sandbox.ID()))
}

// noSandbox gives an error that has no status yet the one for a missing sandbox.
func noSandbox(err error) error {
	if _, chosen := errors.AsType[*statusError](err); chosen || err == nil {
		return err
	}
	return exitStatus(statusNoSandbox, err)
}
