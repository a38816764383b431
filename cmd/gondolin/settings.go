package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/internal/sandboxes"
	"github.com/gondolin/gondolin/internal/versioned"
)

const memoVersion = 1

// A setting is one use of a sandbox flag. Flags keep their meaning in every
// release, so they are also the form in which a sandbox's settings are stored.
type setting struct {
	Flag  string `json:"flag"`
	Value string `json:"value"`
}

type settings []setting

// memo is what a sandbox remembers of how it was started.
type memo struct {
	Version int      `json:"version"`
	Flags   settings `json:"flags"`
	Closed  bool     `json:"closed,omitempty"`
}

// rememberAs gives, by flag, the form of a value that may be stored: with
// absolute paths and without secrets. A nil function forgets the flag.
var rememberAs = map[string]func(value string) string{}

// notForked lists the flags that a fork does not take over, such as those that
// claim a port of the host.
var notForked []string

func forgetFlags(names ...string) {
	for _, name := range names {
		rememberAs[name] = nil
	}
}

// absolutePath is a rememberAs function for a flag that names a file.
func absolutePath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

// recordedValue notes each use of its flag.
type recordedValue struct {
	pflag.Value
	flag string
	uses *settings
}

func (v recordedValue) Set(text string) error {
	*v.uses = append(*v.uses, setting{v.flag, text})
	return v.Value.Set(text)
}

func (s settings) storable() settings {
	stored := settings{}
	for _, one := range s {
		switch convert, special := rememberAs[one.Flag]; {
		case !special:
			stored = append(stored, one)
		case convert != nil:
			stored = append(stored, setting{one.Flag, convert(one.Value)})
		}
	}
	return stored
}

func (s settings) without(flags ...string) settings {
	return slices.DeleteFunc(slices.Clone(s), func(one setting) bool { return slices.Contains(flags, one.Flag) })
}

// over returns s after those of earlier whose flags s does not use.
func (s settings) over(earlier settings) settings {
	for _, one := range s {
		earlier = earlier.without(one.Flag)
	}
	return slices.Concat(earlier, s)
}

// flags returns the sandbox flags as if the memo's had been typed.
func (m memo) flags() (*sandboxFlags, error) {
	f := newSandboxFlags()
	f.closed = m.Closed
	for _, one := range m.Flags {
		if err := f.set.Set(one.Flag, one.Value); err != nil {
			return nil, fmt.Errorf("the sandbox's settings: %w", err)
		}
	}
	return f, nil
}

func (a *app) sandboxes() (sandboxes.Registry, error) {
	store, err := a.store()
	if err != nil {
		return sandboxes.Registry{}, err
	}
	return sandboxes.In(store), nil
}

// findSandbox takes a name, an ID or a unique prefix of either.
func (a *app) findSandbox(ctx context.Context, ref string) (sandboxes.Entry, error) {
	registry, err := a.sandboxes()
	if err != nil {
		return sandboxes.Entry{}, err
	}
	return registry.Find(ctx, ref)
}

// named returns the sandbox with exactly that name, or nil.
func (a *app) named(ctx context.Context, name string) (*sandboxes.Entry, error) {
	if name == "" {
		return nil, nil
	}
	registry, err := a.sandboxes()
	if err != nil {
		return nil, err
	}
	entries, err := registry.List(ctx)
	if i := slices.IndexFunc(entries, func(entry sandboxes.Entry) bool { return entry.Name == name }); i >= 0 {
		return &entries[i], nil
	}
	return nil, err
}

// lockSettings keeps others from reading a named sandbox's settings between its
// start and their being remembered.
func (a *app) lockSettings(ctx context.Context, name string) (unlock func(), err error) {
	store, err := a.store()
	if err != nil || name == "" {
		return func() {}, err
	}
	return store.Lock(ctx, "settings/"+name)
}

func (a *app) remember(ctx context.Context, id string, m memo) error {
	entry, err := a.findSandbox(ctx, id)
	if err != nil {
		return err
	}
	m.Version, m.Flags = memoVersion, m.Flags.storable()
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(entry.SettingsPath(), text, 0o600, renameio.WithTempDir(entry.Dir))
}

// recall gives a sandbox that a program started through the library a closed
// network, since its policy is not known.
func recall(entry sandboxes.Entry) (memo, error) {
	var m memo
	err := versioned.Read(entry.SettingsPath(), memoVersion, &m)
	if errors.Is(err, fs.ErrNotExist) {
		return memo{Closed: true}, nil
	}
	return m, err
}
