package vfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"syscall"
)

// ErrConflict is the reason for not applying a change to a name that the lower
// provider has changed too.
var ErrConflict = errors.New("it was changed on the host meanwhile")

// Apply writes the changes to the lower provider, and returns those it wrote. A
// change that conflicts or fails stays in the overlay and is named in the error;
// the others are applied all the same. Each file is replaced atomically, so an
// Apply that was interrupted can be repeated.
func (o *Overlay) Apply(ctx context.Context) (applied []Change, err error) {
	l := o.layer
	var refused error
	err = l.locked("apply", ".", func() error {
		changes, err := l.listChanges(ctx)
		if err != nil {
			return err
		}
		a := application{layer: l, failures: map[string]error{}}
		a.run(ctx, changes)
		for _, change := range changes {
			if failure := a.failures[change.Name]; failure != nil {
				refused = errors.Join(refused, fmt.Errorf("%q was not applied: %w", change.Name, failure))
			} else {
				applied = append(applied, change)
			}
		}
		return a.keepFailures(context.WithoutCancel(ctx))
	})
	return applied, errors.Join(err, refused)
}

type application struct {
	*layer
	failures map[string]error
}

func (a application) attempt(change Change, do func() error) {
	if a.failures[change.Name] != nil {
		return
	}
	err := do()
	if errors.Is(err, syscall.ENOTEMPTY) || errors.Is(err, fs.ErrExist) || isAbsent(err) {
		err = ErrConflict
	}
	if err != nil {
		a.failures[change.Name] = err
	}
}

// recheck looks again just before writing. The host may have moved on, or may
// take the name for one that was applied a moment ago and differs only in case.
func (a application) recheck(ctx context.Context, name string) error {
	change, err := a.changeAt(ctx, name)
	if err == nil && change.Kind != "" && change.Conflict {
		return ErrConflict
	}
	return err
}

func (a application) run(ctx context.Context, changes []Change) {
	for _, change := range slices.Backward(changes) {
		a.attempt(change, func() error {
			if change.Conflict {
				return ErrConflict
			}
			was, covered := a.covered[change.Name]
			if !covered || change.Kind != Deleted && was.Mode.IsDir() == change.Mode.IsDir() {
				return nil
			}
			if err := a.recheck(ctx, change.Name); err != nil {
				return err
			}
			err := a.lower.Remove(ctx, change.Name)
			if err == nil {
				delete(a.covered, change.Name)
			}
			return err
		})
	}
	for _, change := range changes {
		if change.Kind != Deleted {
			a.attempt(change, func() error { return a.write(ctx, change.Name) })
		}
	}
	// Directories get their modes last, since a mode may forbid filling them.
	touched := map[string]bool{}
	for _, change := range slices.Backward(changes) {
		if change.Kind != Deleted && change.Mode.IsDir() {
			a.attempt(change, func() error { return a.lower.Chmod(ctx, change.Name, change.Mode) })
		}
		touched[path.Dir(change.Name)] = true
	}
	for dir := range touched {
		_ = a.lower.Sync(ctx, dir) // It may be gone, or on a file system that cannot.
	}
}

func (a application) write(ctx context.Context, name string) error {
	if err := a.recheck(ctx, name); err != nil {
		return err
	}
	n := a.own(name)
	if n.mode.IsDir() {
		if _, covered := a.covered[name]; covered {
			return nil
		}
		return a.lower.Mkdir(ctx, name, n.mode|0o700)
	}
	attr, err := a.attrOf(ctx, name, n)
	var content File
	if err == nil && n.mode.IsRegular() {
		if content, err = a.contents.Open(ctx, n.contentName(), Read); err == nil {
			defer content.Close()
		}
	}
	if err != nil {
		return fmt.Errorf("its content is missing from the layer: %s", err.Error())
	}
	return install(ctx, a.lower, name, attr, content, n.target)
}

// keepFailures leaves in the layer only what was not applied, and the directories above it.
func (a application) keepFailures(ctx context.Context) error {
	needed := map[string]bool{}
	for name := range a.failures {
		for ; !needed[name]; name = path.Dir(name) {
			needed[name] = true
		}
	}
	var kept []edit
	for _, e := range a.history() {
		name := string(e.Name)
		if !needed[name] {
			continue
		}
		if below, err := a.lower.Lstat(ctx, name); err == nil && below.Mode.IsDir() && e.Kind == editBind && e.Mode.IsDir() {
			e.Merged = true // The entries that were applied now come from below.
			if _, covered := a.covered[name]; !covered {
				kept = append(kept, edit{Kind: editCover, Name: e.Name, Was: new(stampOf(below))})
			}
		}
		kept = append(kept, e)
	}
	return a.rewrite(kept)
}
