package vfs

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"syscall"
	"time"
)

// Hide makes what the patterns match look absent, and refuses to make anything
// there or to move a directory that holds it.
//
// A pattern without a slash matches at any depth; one with a slash starts at the
// root. It may use *, ?, [a-z], {a,b} and, as a whole element, **. It covers all
// that is below a match, and ignores case, since the host may.
func Hide(p Provider, patterns ...string) (Provider, error) { return newGuard(p, hide, patterns) }

// Protect lets what the patterns match be read, but not changed, made, replaced,
// linked to or moved with a directory. Patterns are as for [Hide].
func Protect(p Provider, patterns ...string) (Provider, error) { return newGuard(p, protect, patterns) }

type guardKind string

const (
	hide    guardKind = "hide"
	protect guardKind = "protect"
)

// RefusedError is a change that [Hide] or [Protect] did not allow. To the guest
// it is "permission denied".
type RefusedError struct {
	Name string
	// Rule is the wrapper and its pattern, such as "protect .git/hooks".
	Rule string
}

func (e *RefusedError) Error() string { return fmt.Sprintf("%q is refused by %s", e.Name, e.Rule) }

// Unwrap returns [syscall.EACCES].
func (e *RefusedError) Unwrap() error { return syscall.EACCES }

type guard struct {
	wrapper
	kind guardKind
	// moving keeps a tree as it is between inspecting and renaming it.
	moving sync.RWMutex
	rules  func() rules
}

func newGuard(p Provider, kind guardKind, patterns []string) (Provider, error) {
	start, err := parsePatterns(patterns)
	if err != nil {
		return nil, err
	}
	if len(patterns) == 0 {
		return p, nil
	}
	return &guard{wrapper: wrapper{p}, kind: kind, rules: sync.OnceValue(func() rules { return findAliases(p, kind, start) })}, nil
}

func (g *guard) refusal(name string, by *pattern) error {
	if by == nil {
		return nil
	}
	return &RefusedError{Name: name, Rule: string(g.kind) + " " + by.text}
}

// match returns the pattern that covers name, or a file that name is a hard link to.
func (g *guard) match(ctx context.Context, name string) *pattern {
	rules := g.rules()
	if matched := rules.at(name).matched; matched != nil || len(rules.linked) == 0 {
		return matched
	}
	attr, _ := g.Provider.Lstat(ctx, name)
	return rules.linkedTo(attr)
}

func (g *guard) checkRead(ctx context.Context, op, name string) error {
	if g.kind == hide && g.match(ctx, name) != nil {
		return pathError(op, name, syscall.ENOENT)
	}
	return nil
}

// change runs do unless one of the names is covered.
func (g *guard) change(ctx context.Context, do func() error, names ...string) error {
	g.moving.RLock()
	defer g.moving.RUnlock()
	for _, name := range names {
		if err := g.refusal(name, g.match(ctx, name)); err != nil {
			return err
		}
	}
	return do()
}

func (g *guard) Lstat(ctx context.Context, name string) (Attr, error) {
	if err := g.checkRead(ctx, "lstat", name); err != nil {
		return Attr{}, err
	}
	return g.Provider.Lstat(ctx, name)
}

func (g *guard) ReadDir(ctx context.Context, name string) ([]Entry, error) {
	if err := g.checkRead(ctx, "readdir", name); err != nil {
		return nil, err
	}
	entries, err := g.Provider.ReadDir(ctx, name)
	if g.kind != hide {
		return entries, err
	}
	rules := g.rules()
	here := rules.at(name)
	return slices.DeleteFunc(slices.Clone(entries), func(entry Entry) bool {
		return here.step(entry.Name).matched != nil || rules.linkedTo(entry.Attr) != nil
	}), err
}

func (g *guard) Readlink(ctx context.Context, name string) (string, error) {
	if err := g.checkRead(ctx, "readlink", name); err != nil {
		return "", err
	}
	return g.Provider.Readlink(ctx, name)
}

func (g *guard) Sync(ctx context.Context, name string) error {
	if err := g.checkRead(ctx, "sync", name); err != nil {
		return err
	}
	return g.Provider.Sync(ctx, name)
}

func (g *guard) Open(ctx context.Context, name string, access Access) (file File, err error) {
	open := func() (err error) {
		file, err = g.Provider.Open(ctx, name, access)
		return err
	}
	if access != Read {
		err = g.change(ctx, open, name)
		return file, err
	}
	g.moving.RLock()
	defer g.moving.RUnlock()
	if err = g.checkRead(ctx, "open", name); err == nil {
		err = open()
	}
	return file, err
}

func (g *guard) Create(ctx context.Context, name string, perm fs.FileMode) (file File, err error) {
	err = g.change(ctx, func() (err error) {
		if err = g.checkDetour(name, 0); err == nil {
			file, err = g.Provider.Create(ctx, name, perm)
		}
		return err
	}, name)
	return file, err
}

// checkDetour allows nothing but a directory on the way to a protected name.
func (g *guard) checkDetour(name string, mode fs.FileMode) error {
	if g.kind != protect {
		return nil
	}
	return g.refusal(name, g.rules().at(name).detouredBy(mode))
}

// checkDetourLike is checkDetour for a file of the type that existing has. It
// asks for that only where it matters.
func (g *guard) checkDetourLike(ctx context.Context, name, existing string) error {
	if g.checkDetour(name, fs.ModeSymlink) == nil {
		return nil
	}
	attr, err := g.Provider.Lstat(ctx, existing)
	if err != nil {
		return err
	}
	return g.checkDetour(name, attr.Mode)
}

func (g *guard) Mkdir(ctx context.Context, name string, perm fs.FileMode) error {
	return g.change(ctx, func() error { return g.Provider.Mkdir(ctx, name, perm) }, name)
}

func (g *guard) Symlink(ctx context.Context, target, name string) error {
	if err := g.checkDetour(name, fs.ModeSymlink); err != nil {
		return err
	}
	return g.change(ctx, func() error { return g.Provider.Symlink(ctx, target, name) }, name)
}

func (g *guard) Link(ctx context.Context, oldName, newName string) error {
	return g.change(ctx, func() error {
		if err := g.checkDetourLike(ctx, newName, oldName); err != nil {
			return err
		}
		return g.Provider.Link(ctx, oldName, newName)
	}, oldName, newName)
}

func (g *guard) Remove(ctx context.Context, name string) error {
	return g.change(ctx, func() error {
		if err := g.checkDetourLike(ctx, name, name); err != nil {
			return err
		}
		return g.Provider.Remove(ctx, name)
	}, name)
}

func (g *guard) Chmod(ctx context.Context, name string, perm fs.FileMode) error {
	return g.change(ctx, func() error { return g.Provider.Chmod(ctx, name, perm) }, name)
}

func (g *guard) SetModTime(ctx context.Context, name string, modTime time.Time) error {
	return g.change(ctx, func() error { return g.Provider.SetModTime(ctx, name, modTime) }, name)
}

func (g *guard) Rename(ctx context.Context, oldName, newName string) error {
	g.moving.Lock()
	defer g.moving.Unlock()
	for _, name := range []string{oldName, newName} {
		if err := g.refusal(name, g.match(ctx, name)); err != nil {
			return err
		}
	}
	attr, err := g.Provider.Lstat(ctx, oldName)
	if err != nil {
		return err
	}
	from, to := g.rules().at(oldName), g.rules().at(newName)
	by, err := findInMove(ctx, g.Provider, oldName, attr, from, to, func(attr Attr, at progress) *pattern {
		if at.matched == nil && g.kind == protect {
			return at.detouredBy(attr.Mode)
		}
		return at.matched
	})
	if err == nil {
		err = g.refusal(oldName, by)
	}
	if err != nil {
		return err
	}
	return g.Provider.Rename(ctx, oldName, newName)
}

const maxInspectedPath = 16 << 10

// findInMove returns the first pattern that objects to name, or to something
// below it, where it is or where it would be.
func findInMove(ctx context.Context, p Provider, name string, attr Attr, from, to progress, objects func(Attr, progress) *pattern) (*pattern, error) {
	for _, at := range []progress{from, to} {
		if by := objects(attr, at); by != nil {
			return by, nil
		}
	}
	if !attr.Mode.IsDir() || len(from.open)+len(to.open) == 0 {
		return nil, nil
	}
	// By renaming, a guest can make a tree of any depth.
	if len(name) > maxInspectedPath {
		return nil, pathError("rename", name, syscall.ENAMETOOLONG)
	}
	entries, err := p.ReadDir(ctx, name)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	for _, entry := range entries {
		by, err := findInMove(ctx, p, join(name, entry.Name), entry.Attr, from.step(entry.Name), to.step(entry.Name), objects)
		if by != nil || err != nil {
			return by, err
		}
	}
	return nil, nil
}
