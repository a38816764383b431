package vfs

import (
	"context"
	"io/fs"
	"syscall"
	"time"
)

// ReadOnly refuses every change to p.
func ReadOnly(p Provider) Provider { return readOnly{source: p} }

type readOnly struct {
	unchangeable
	source Provider
}

func (r readOnly) Lstat(ctx context.Context, name string) (Attr, error) {
	return r.source.Lstat(ctx, name)
}

func (r readOnly) ReadDir(ctx context.Context, name string) ([]Entry, error) {
	return r.source.ReadDir(ctx, name)
}

func (r readOnly) Readlink(ctx context.Context, name string) (string, error) {
	return r.source.Readlink(ctx, name)
}

func (r readOnly) Open(ctx context.Context, name string, access Access) (File, error) {
	if access != Read {
		return nil, pathError("open", name, syscall.EROFS)
	}
	return r.source.Open(ctx, name, Read)
}

func (r readOnly) Space(ctx context.Context) (Space, error) {
	space, err := r.source.Space(ctx)
	space.ReadOnly = true
	return space, err
}

func (r readOnly) Revision(ctx context.Context, dir string) (uint64, bool) {
	return revision(ctx, r.source, dir)
}

// unchangeable is the writing half of a provider that cannot be written.
type unchangeable struct{}

func (unchangeable) Create(_ context.Context, name string, _ fs.FileMode) (File, error) {
	return nil, pathError("create", name, syscall.EROFS)
}

func (unchangeable) Mkdir(_ context.Context, name string, _ fs.FileMode) error {
	return pathError("mkdir", name, syscall.EROFS)
}

func (unchangeable) Symlink(_ context.Context, _, name string) error {
	return pathError("symlink", name, syscall.EROFS)
}

func (unchangeable) Link(_ context.Context, _, name string) error {
	return pathError("link", name, syscall.EROFS)
}

func (unchangeable) Rename(_ context.Context, name, _ string) error {
	return pathError("rename", name, syscall.EROFS)
}

func (unchangeable) Remove(_ context.Context, name string) error {
	return pathError("remove", name, syscall.EROFS)
}

func (unchangeable) Chmod(_ context.Context, name string, _ fs.FileMode) error {
	return pathError("chmod", name, syscall.EROFS)
}

func (unchangeable) SetModTime(_ context.Context, name string, _ time.Time) error {
	return pathError("settime", name, syscall.EROFS)
}

func (unchangeable) Sync(context.Context, string) error { return nil }
