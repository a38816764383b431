package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"

	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/internal/policyfile"
	"github.com/gondolin/gondolin/runtime/vm"
)

// policyFlags start a sandbox's configuration from a file; other flags add to it.
type policyFlags struct {
	path   string
	loaded *policyfile.Policy
	// implied lists the flags that the file has set.
	implied settings
}

func init() { rememberAs["policy"] = absolutePath }

func (*policyFlags) section() string { return sectionPolicy }

func (f *policyFlags) define(flags *pflag.FlagSet) {
	flags.StringVar(&f.path, "policy", "", "take settings from this `FILE` (gondolin's, OpenShell's or clankie's), which allows nothing by default")
}

func (f *policyFlags) configure(ctx context.Context, app *app, l *launch) (err error) {
	if f.path == "" {
		return nil
	}
	watcher := policyfile.Watch(f.path)
	if f.loaded, err = policyfile.Load(f.path); err != nil {
		return err
	}
	for _, warning := range f.loaded.Warnings {
		app.log.Warn(warning)
	}
	l.closed = true
	f.loaded.Apply(&l.config, os.LookupEnv)
	if l.config.Network, err = f.loaded.OpenNetwork(ctx, os.Getenv); err != nil {
		return err
	}
	l.onStart = append(l.onStart, func(_ context.Context, sandbox *vm.Sandbox) error {
		ctx, stop := context.WithCancel(context.Background())
		l.onExit = append(l.onExit, stop)
		go f.follow(ctx, app, l, watcher, sandbox)
		return nil
	})
	return l.flags.imply(f.loaded)
}

// imply sets the flags that a policy stands for, unless a typed one replaces them.
func (f *sandboxFlags) imply(p *policyfile.Policy) error {
	forked := f.background && f.set.Changed("inherit-layers")
	for _, implied := range p.Flags() {
		if forked && slices.Contains(notForked, implied.Name) {
			continue
		}
		value := cmp.Or(implied.Value, f.set.Lookup(implied.Name).NoOptDefVal)
		if err := f.assume(implied.Name, value); err != nil {
			return fmt.Errorf("%s: as --%s %s: %w", p.Path, implied.Name, value, err)
		}
		f.policy.implied = append(f.policy.implied, setting{implied.Name, value})
	}
	return nil
}

// assume gives a flag a value that is not remembered. It adds to a flag that can
// be repeated, and leaves any other alone once that is set.
func (f *sandboxFlags) assume(name, value string) error {
	flag := f.set.Lookup(name)
	if flag.Changed && slices.Contains([]string{"string", "bool", "duration"}, flag.Value.Type()) {
		return nil
	}
	flag.Changed = true
	return flag.Value.(recordedValue).Value.Set(value)
}

// follow puts each valid edit of the network's rules into force.
func (f *policyFlags) follow(ctx context.Context, app *app, l *launch, watcher *policyfile.Watcher, sandbox *vm.Sandbox) {
	for {
		edited, err := watcher.Next(ctx)
		var restart bool
		if err == nil {
			restart = !reflect.DeepEqual(edited.Fixed(), f.loaded.Fixed())
			if file, found := exposed(edited.SecretFiles(), l.config.Shares); found {
				restart, err = true, fmt.Errorf("a secret now comes from %s, which the guest can reach until the next start", file)
			} else {
				err = reloadNetwork(ctx, app, l, edited, sandbox)
			}
		}
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			app.log.Warn(fmt.Sprintf("the edited policy was not loaded, so the old rules stay:\n%v", err))
		case restart:
			app.log.Warn("reloaded the network rules of " + f.path + "; its other changes wait for the next start")
		default:
			app.log.Info("reloaded the network rules of " + f.path)
		}
		// No one starts a shell's sandbox by hand, so the next command has to.
		if restart && l.flags.set.Changed("share-workspace") {
			app.log.Info("stopping once no command runs, so that the next one gets the whole edit")
			_ = sandbox.StopWhenIdle(0) // Only a connected sandbox refuses.
		}
	}
}

func reloadNetwork(ctx context.Context, app *app, running *launch, edited *policyfile.Policy, sandbox *vm.Sandbox) (err error) {
	l := &launch{flags: running.flags, closed: true}
	if l.config.Network, err = edited.OpenNetwork(ctx, os.Getenv); err != nil {
		return err
	}
	l.config.Network.SSH = running.config.Network.SSH
	if err := configureGroup[*networkFlags](ctx, app, l); err != nil {
		return err
	}
	return sandbox.SetNetwork(ctx, l.config.Network)
}

// configureGroup lets one group of flags speak alone.
func configureGroup[Group flagGroup](ctx context.Context, app *app, l *launch) error {
	for _, group := range l.flags.groups {
		if wanted, ok := group.(Group); ok {
			return wanted.configure(ctx, app, l)
		}
	}
	return nil
}

// setDefault gives a flag a value unless it was typed.
func (f *sandboxFlags) setDefault(name, value string) error {
	if value == "" || f.set.Changed(name) {
		return nil
	}
	return f.set.Set(name, value)
}

// setHarnessDefaults sets what `shell` and `mcp` have in common.
func (f *sandboxFlags) setHarnessDefaults() error {
	return errors.Join(f.setDefault("policy", os.Getenv("GONDOLIN_POLICY")), f.setDefault("for-agent", "true"))
}
