package main

import (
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
}

func init() {
	registerFlags(stageLast, func() flagGroup { return &guardFlags{} })
	rememberAs["policy"] = absolutePath
}

func (f *policyFlags) define(flags *pflag.FlagSet) {
	flags.StringVar(&f.path, "policy", "", "take settings from this `FILE` (gondolin's, OpenShell's or clankie's), which allows nothing by default")
}

func (f *policyFlags) configure(ctx context.Context, app *app, l *launch) (err error) {
	if f.path == "" {
		if l.flags.set.Changed("policy") {
			return usageErrorf("--policy names no file") // An unset variable must not open the network.
		}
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
		go f.follow(ctx, app, l.flags, watcher, sandbox)
		return nil
	})
	return l.flags.imply(f.loaded)
}

// imply sets the flags that a policy stands for, unless a typed one replaces them.
func (f *sandboxFlags) imply(p *policyfile.Policy) error {
	for _, implied := range p.Flags() {
		flag := f.set.Lookup(implied.Name)
		value := flag.Value.(recordedValue).Value
		forked := f.background && f.set.Changed("inherit-layers")
		if flag.Changed && value.Type() == "string" || forked && slices.Contains(notForked, flag.Name) {
			continue
		}
		if implied.Value == "" {
			implied.Value = flag.NoOptDefVal
		}
		if err := value.Set(implied.Value); err != nil {
			return fmt.Errorf("%s: as --%s %s: %w", p.Path, implied.Name, implied.Value, err)
		}
		flag.Changed = true
	}
	return nil
}

// follow puts each valid edit of the network's rules into force.
func (f *policyFlags) follow(ctx context.Context, app *app, flags *sandboxFlags, watcher *policyfile.Watcher, sandbox *vm.Sandbox) {
	for {
		edited, err := watcher.Next(ctx)
		if err == nil {
			err = reloadNetwork(ctx, app, flags, edited, sandbox)
		}
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			app.log.Warn(fmt.Sprintf("the edited policy was not loaded, so the old rules stay:\n%v", err))
		case !reflect.DeepEqual(edited.Fixed(), f.loaded.Fixed()):
			app.log.Warn("reloaded the network rules of " + f.path + "; its other changes wait for the next start")
		default:
			app.log.Info("reloaded the network rules of " + f.path)
		}
	}
}

func reloadNetwork(ctx context.Context, app *app, flags *sandboxFlags, edited *policyfile.Policy, sandbox *vm.Sandbox) (err error) {
	l := &launch{flags: flags, closed: true}
	if l.config.Network, err = edited.OpenNetwork(ctx, os.Getenv); err != nil {
		return err
	}
	for _, group := range flags.groups {
		switch group := group.(type) {
		case *networkFlags:
			err = errors.Join(err, group.configure(ctx, app, l))
		case *sshFlags:
			err = errors.Join(err, group.addRules(&l.config.Network.SSH))
		}
	}
	if err != nil {
		return err
	}
	return sandbox.SetNetwork(ctx, l.config.Network)
}

// gitControls are the parts of a repository that make git run programs on the host.
var gitControls = []string{".git/hooks", ".git/config", ".git/config.worktree", ".git/commondir", ".git/modules/**/hooks", ".git/modules/**/config"}

// guardFlags keep the guest from what the host obeys, once the user and all mounts are known.
type guardFlags struct{ git bool }

func (f *guardFlags) define(flags *pflag.FlagSet) {
	flags.BoolVar(&f.git, "protect-git", false, "protect .git/hooks and .git/config in shared folders (the default for shell and mcp)")
}

func (f *guardFlags) configure(_ context.Context, _ *app, l *launch) error {
	loaded := l.flags.policy.loaded
	if loaded != nil {
		l.config.Confinement = loaded.Confinement(l.config.User)
	}
	for i := range l.config.Shares {
		share := &l.config.Shares[i]
		if loaded != nil {
			if err := loaded.Guard(share); err != nil {
				return err
			}
		}
		if !f.git || share.Host == "" {
			continue
		}
		share.Protect = slices.Concat(share.Protect, gitControls)
		// In a linked work tree this file says where the rest is.
		if info, err := os.Lstat(share.Host + "/.git"); err == nil && !info.IsDir() {
			share.Protect = append(share.Protect, "/.git")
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
	return errors.Join(f.setDefault("policy", os.Getenv("GONDOLIN_POLICY")), f.setDefault("protect-git", "true"))
}
