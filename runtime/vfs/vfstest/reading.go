package vfstest

import (
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing/fstest"
	"time"

	"github.com/gondolin/gondolin/runtime/vfs"
)

var large = strings.Repeat("0123456789abcdefghijklmnopqrstuvwxy", 60_000)

// Sample returns the files that [RunReadOnly] expects.
func Sample() fstest.MapFS {
	return fstest.MapFS{
		"dir":       {Mode: fs.ModeDir | 0o755},
		"dir/empty": {Mode: 0o644},
		"dir/large": {Mode: 0o644, Data: []byte(large)},
		"hello":     {Mode: 0o644, Data: []byte("hello")},
		"to-dir":    {Mode: fs.ModeSymlink | 0o777, Data: []byte("dir")},
		"to-hello":  {Mode: fs.ModeSymlink | 0o777, Data: []byte("hello")},
	}
}

func (s subject) fill(files fstest.MapFS) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		switch file := files[name]; file.Mode.Type() {
		case fs.ModeDir:
			s.mkdir(name)
		case fs.ModeSymlink:
			s.ok(s.p.Symlink(s.Context(), string(file.Data), name))
		default:
			s.write(name, string(file.Data))
		}
	}
}

func (s subject) checkReading() {
	ctx, p := s.Context(), s.p
	s.lists(".", "dir", "hello", "to-dir", "to-hello")
	s.lists("dir", "empty", "large")
	names := map[uint64]string{}
	for name, file := range Sample() {
		attr := s.attr(name)
		if attr.Mode.Type() != file.Mode.Type() {
			s.Errorf("%s has mode %v, want the type of %v", name, attr.Mode, file.Mode)
		}
		if other, taken := names[attr.Ino]; taken || attr.Ino == 0 {
			s.Errorf("%s has inode number %d, which is zero or that of %q", name, attr.Ino, other)
		}
		names[attr.Ino] = name
		if file.Mode.IsRegular() {
			s.holds(name, string(file.Data))
		}
	}

	file := s.open("dir/large", vfs.Read)
	for _, offset := range []int{1 << 20, 7, len(large) - 3, len(large), len(large) + 10} {
		buffer := make([]byte, 10)
		n, err := file.ReadAt(buffer, int64(offset))
		if want := large[min(offset, len(large)):min(offset+10, len(large))]; string(buffer[:n]) != want {
			s.Errorf("read %q at %d, want %q", buffer[:n], offset, want)
		}
		if n < len(buffer) {
			s.fails("a short read", err, io.EOF)
		}
	}
	if attr, err := file.Stat(); err != nil || attr.Ino != s.attr("dir/large").Ino || attr.Size != int64(len(large)) {
		s.Errorf("Stat of the open file gives %+v, %v; Lstat gives %+v", attr, err, s.attr("dir/large"))
	}
	if _, err := file.WriteAt([]byte("x"), 0); err == nil {
		s.Error("a file that is open for reading took a write")
	}
	s.ok(file.Close())

	if target, err := p.Readlink(ctx, "to-dir"); err != nil || target != "dir" {
		s.Errorf("Readlink gives %q, %v; want dir", target, err)
	}
	s.absent("missing")
	s.absent("missing/below")
	s.fails("Readlink of a file", errorOf(p.Readlink(ctx, "hello")), syscall.EINVAL, fs.ErrInvalid)
	s.fails("Open of a directory", closed(p.Open(ctx, "dir", vfs.Read)), syscall.EISDIR)
	s.fails("Open of nothing", closed(p.Open(ctx, "missing", vfs.Read)), fs.ErrNotExist)
	s.fails("ReadDir of a file", errorOf(p.ReadDir(ctx, "hello")), syscall.ENOTDIR)
	s.fails("Open of a link", closed(p.Open(ctx, "to-hello", vfs.Read)), notThroughLink...)
	s.fails("ReadDir of a link", errorOf(p.ReadDir(ctx, "to-dir")), notThroughLink...)
	s.fails("Lstat through a link", errorOf(p.Lstat(ctx, "to-dir/large")), notThroughLink...)
	s.fails("Open through a link", closed(p.Open(ctx, "to-dir/large", vfs.Read)), notThroughLink...)
	for _, name := range []string{"", "..", "../hello", "dir/../hello", "/hello", "dir//large", "./hello", "hello\x00"} {
		if _, err := p.Lstat(ctx, name); err == nil {
			s.Errorf("Lstat accepts %q", name)
		}
	}
	s.ok(errorOf(p.Space(ctx)))
}

func (s subject) checkUnchangeable() {
	ctx, p := s.Context(), s.p
	for what, err := range map[string]error{
		"Open":       closed(p.Open(ctx, "hello", vfs.ReadWrite)),
		"Create":     closed(p.Create(ctx, "new", 0o644)),
		"Mkdir":      p.Mkdir(ctx, "new", 0o755),
		"Symlink":    p.Symlink(ctx, "hello", "new"),
		"Link":       p.Link(ctx, "hello", "new"),
		"Rename":     p.Rename(ctx, "hello", "new"),
		"Remove":     p.Remove(ctx, "hello"),
		"Chmod":      p.Chmod(ctx, "hello", 0o600),
		"SetModTime": p.SetModTime(ctx, "hello", time.Unix(1, 0)),
	} {
		s.fails(what, err, syscall.EROFS, fs.ErrPermission)
	}
	s.checkReading()
}
