package vfs

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"path"
)

const copyChunk = 64 << 10

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// copyContent fills an empty file, and leaves holes where from has only zeros.
func copyContent(ctx context.Context, to, from File) error {
	buffer := make([]byte, copyChunk)
	for offset := int64(0); ctx.Err() == nil; offset += copyChunk {
		n, err := from.ReadAt(buffer, offset)
		if err := ignoreEOF(err); err != nil {
			return err
		}
		if bytes.Count(buffer[:n], []byte{0}) < n {
			if _, err := to.WriteAt(buffer[:n], offset); err != nil {
				return err
			}
		}
		if n < copyChunk {
			return to.Truncate(offset + int64(n))
		}
	}
	return ctx.Err()
}

// sameContent is false where either file cannot be read.
func sameContent(a, b File) bool {
	first, second := make([]byte, copyChunk), make([]byte, copyChunk)
	for offset := int64(0); ; offset += copyChunk {
		n, errA := a.ReadAt(first, offset)
		m, errB := b.ReadAt(second, offset)
		if ignoreEOF(errA) != nil || ignoreEOF(errB) != nil || !bytes.Equal(first[:n], second[:m]) {
			return false
		}
		if n < copyChunk {
			return true
		}
	}
}

// install puts a file with that content, or a link with that target, in place
// of name. Name is at all times either the old thing or the whole new one.
func install(ctx context.Context, p Provider, name string, attr Attr, content File, target string) (err error) {
	if name == "." {
		return overwriteRoot(ctx, p, attr, content)
	}
	temporary := join(path.Dir(name), ".gondolin-"+rand.Text())
	defer func() {
		if err != nil {
			_ = p.Remove(context.WithoutCancel(ctx), temporary)
		}
	}()
	if attr.Mode.Type() == fs.ModeSymlink {
		err = p.Symlink(ctx, target, temporary)
	} else {
		var file File
		if file, err = p.Create(ctx, temporary, attr.Mode); err == nil {
			err = errors.Join(copyContent(ctx, file, content), file.Close(),
				p.SetModTime(ctx, temporary, attr.ModTime), p.Sync(ctx, temporary))
		}
	}
	if err != nil {
		return err
	}
	return p.Rename(ctx, temporary, name)
}

// overwriteRoot serves a provider of one file, which has no room for a second.
func overwriteRoot(ctx context.Context, p Provider, attr Attr, content File) error {
	file, err := p.Open(ctx, ".", ReadWrite)
	if err != nil {
		return err
	}
	if err = file.Truncate(0); err == nil {
		err = copyContent(context.WithoutCancel(ctx), file, content)
	}
	return errors.Join(err, file.Close(), p.Chmod(ctx, ".", attr.Mode), p.Sync(ctx, "."))
}

func copyTree(ctx context.Context, to Provider, newName string, from Provider, name string, attr Attr) error {
	switch attr.Mode.Type() {
	case fs.ModeSymlink:
		target, err := from.Readlink(ctx, name)
		if err != nil {
			return err
		}
		return install(ctx, to, newName, attr, nil, target)
	case fs.ModeDir:
		entries, err := from.ReadDir(ctx, name)
		if err == nil {
			err = to.Mkdir(ctx, newName, attr.Mode)
		}
		for i := 0; err == nil && i < len(entries); i++ {
			err = copyTree(ctx, to, join(newName, entries[i].Name), from, join(name, entries[i].Name), entries[i].Attr)
		}
		return err
	}
	content, err := from.Open(ctx, name, Read)
	if err != nil {
		return err
	}
	defer content.Close()
	return install(ctx, to, newName, attr, content, "")
}

func removeTree(ctx context.Context, p Provider, name string) error {
	entries, _ := p.ReadDir(ctx, name) // Remove reports what matters.
	for _, entry := range entries {
		if err := removeTree(ctx, p, join(name, entry.Name)); err != nil {
			return err
		}
	}
	return p.Remove(ctx, name)
}
