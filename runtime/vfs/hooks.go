package vfs

import (
	"context"
	"io/fs"
	"time"

	"github.com/gondolin/gondolin/runtime/internal/background"
)

// OpKind names an operation of a provider or of its files.
type OpKind string

// The operations.
const (
	OpLstat      OpKind = "lstat"
	OpReadDir    OpKind = "readdir"
	OpReadlink   OpKind = "readlink"
	OpOpen       OpKind = "open"
	OpRead       OpKind = "read"
	OpSync       OpKind = "sync"
	OpCreate     OpKind = "create"
	OpWrite      OpKind = "write"
	OpTruncate   OpKind = "truncate"
	OpMkdir      OpKind = "mkdir"
	OpSymlink    OpKind = "symlink"
	OpLink       OpKind = "link"
	OpRename     OpKind = "rename"
	OpRemove     OpKind = "remove"
	OpChmod      OpKind = "chmod"
	OpSetModTime OpKind = "settime"
)

// Op is one call to a provider. The guest caches, so a program's repeated reads
// do not all arrive; every change does.
type Op struct {
	Kind OpKind
	// Name is, for a read or a write, the name that the file was opened by.
	Name string
	// Target is the new name of a rename or a link, or a symbolic link's text.
	Target string
	Access Access
	Perm   fs.FileMode
	// Offset and Size belong to a read or a write; Size also to a truncation.
	Offset, Size int64
	// Background marks the host's own calls: it looks for changes, sends small
	// files ahead, and holds a removed file open for whoever still uses it.
	Background bool
}

// Mutates reports whether the operation changes something, or opens a file for that.
func (op Op) Mutates() bool {
	switch op.Kind {
	case OpLstat, OpReadDir, OpReadlink, OpRead, OpSync:
		return false
	case OpOpen:
		return op.Access == ReadWrite
	}
	return true
}

// Hooks run around operations, on many goroutines at once. Either may be nil.
type Hooks struct {
	// Before refuses the operation by returning an error.
	Before func(context.Context, Op) error
	// After gets the outcome, that of a refusal too.
	After func(context.Context, Op, error)
}

// WithHooks runs hooks around each operation of p.
func WithHooks(p Provider, hooks Hooks) Provider { return hooked{wrapper{p}, hooks} }

type hooked struct {
	wrapper
	hooks Hooks
}

func (h Hooks) run(ctx context.Context, op Op, do func() error) (err error) {
	op.Background = background.Is(ctx)
	if h.Before != nil {
		err = h.Before(ctx, op)
	}
	if err == nil {
		err = do()
	}
	if h.After != nil {
		h.After(ctx, op, err)
	}
	return err
}

func runFor[T any](ctx context.Context, h Hooks, op Op, do func() (T, error)) (value T, err error) {
	err = h.run(ctx, op, func() (err error) {
		value, err = do()
		return err
	})
	return value, err
}

func (h hooked) Lstat(ctx context.Context, name string) (Attr, error) {
	return runFor(ctx, h.hooks, Op{Kind: OpLstat, Name: name}, func() (Attr, error) { return h.Provider.Lstat(ctx, name) })
}

func (h hooked) ReadDir(ctx context.Context, name string) ([]Entry, error) {
	return runFor(ctx, h.hooks, Op{Kind: OpReadDir, Name: name}, func() ([]Entry, error) { return h.Provider.ReadDir(ctx, name) })
}

func (h hooked) Readlink(ctx context.Context, name string) (string, error) {
	return runFor(ctx, h.hooks, Op{Kind: OpReadlink, Name: name}, func() (string, error) { return h.Provider.Readlink(ctx, name) })
}

func (h hooked) open(ctx context.Context, op Op, do func() (File, error)) (File, error) {
	file, err := runFor(ctx, h.hooks, op, do)
	if err != nil {
		return nil, err
	}
	return hookedFile{file, ctx, h.hooks, op.Name}, nil
}

func (h hooked) Open(ctx context.Context, name string, access Access) (File, error) {
	return h.open(ctx, Op{Kind: OpOpen, Name: name, Access: access}, func() (File, error) { return h.Provider.Open(ctx, name, access) })
}

func (h hooked) Create(ctx context.Context, name string, perm fs.FileMode) (File, error) {
	return h.open(ctx, Op{Kind: OpCreate, Name: name, Access: ReadWrite, Perm: perm}, func() (File, error) { return h.Provider.Create(ctx, name, perm) })
}

func (h hooked) Mkdir(ctx context.Context, name string, perm fs.FileMode) error {
	return h.hooks.run(ctx, Op{Kind: OpMkdir, Name: name, Perm: perm}, func() error { return h.Provider.Mkdir(ctx, name, perm) })
}

func (h hooked) Symlink(ctx context.Context, target, name string) error {
	return h.hooks.run(ctx, Op{Kind: OpSymlink, Name: name, Target: target}, func() error { return h.Provider.Symlink(ctx, target, name) })
}

func (h hooked) Link(ctx context.Context, oldName, newName string) error {
	return h.hooks.run(ctx, Op{Kind: OpLink, Name: oldName, Target: newName}, func() error { return h.Provider.Link(ctx, oldName, newName) })
}

func (h hooked) Rename(ctx context.Context, oldName, newName string) error {
	return h.hooks.run(ctx, Op{Kind: OpRename, Name: oldName, Target: newName}, func() error { return h.Provider.Rename(ctx, oldName, newName) })
}

func (h hooked) Remove(ctx context.Context, name string) error {
	return h.hooks.run(ctx, Op{Kind: OpRemove, Name: name}, func() error { return h.Provider.Remove(ctx, name) })
}

func (h hooked) Chmod(ctx context.Context, name string, perm fs.FileMode) error {
	return h.hooks.run(ctx, Op{Kind: OpChmod, Name: name, Perm: perm}, func() error { return h.Provider.Chmod(ctx, name, perm) })
}

func (h hooked) SetModTime(ctx context.Context, name string, modTime time.Time) error {
	return h.hooks.run(ctx, Op{Kind: OpSetModTime, Name: name}, func() error { return h.Provider.SetModTime(ctx, name, modTime) })
}

func (h hooked) Sync(ctx context.Context, name string) error {
	return h.hooks.run(ctx, Op{Kind: OpSync, Name: name}, func() error { return h.Provider.Sync(ctx, name) })
}

type hookedFile struct {
	File
	ctx   context.Context
	hooks Hooks
	name  string
}

// ReadAt does not show hooks the end of the file as a failure.
func (f hookedFile) ReadAt(buffer []byte, offset int64) (n int, err error) {
	failure := f.hooks.run(f.ctx, Op{Kind: OpRead, Name: f.name, Offset: offset, Size: int64(len(buffer))}, func() error {
		n, err = f.File.ReadAt(buffer, offset)
		return ignoreEOF(err)
	})
	if failure != nil {
		return n, failure
	}
	return n, err
}

func (f hookedFile) WriteAt(data []byte, offset int64) (int, error) {
	op := Op{Kind: OpWrite, Name: f.name, Offset: offset, Size: int64(len(data))}
	return runFor(f.ctx, f.hooks, op, func() (int, error) { return f.File.WriteAt(data, offset) })
}

func (f hookedFile) Truncate(size int64) error {
	return f.hooks.run(f.ctx, Op{Kind: OpTruncate, Name: f.name, Size: size}, func() error { return f.File.Truncate(size) })
}
