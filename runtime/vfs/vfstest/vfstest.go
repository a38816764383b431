// Package vfstest checks that a provider keeps the contract of [vfs.Provider].
package vfstest

import (
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gondolin/gondolin/runtime/vfs"
)

// Run checks a writable provider. Open returns an empty directory for each check.
func Run(t *testing.T, open func(*testing.T) vfs.Provider) {
	for _, check := range writableChecks {
		t.Run(check.name, func(t *testing.T) { check.run(subject{t, open(t)}) })
	}
	t.Run("Reading", func(t *testing.T) {
		s := subject{t, open(t)}
		s.fill(Sample())
		s.checkReading()
	})
}

// RunReadOnly checks a provider that cannot be changed. Open returns one that
// holds the files of [Sample].
func RunReadOnly(t *testing.T, open func(*testing.T) vfs.Provider) {
	t.Run("Reading", func(t *testing.T) { subject{t, open(t)}.checkReading() })
	t.Run("RefusesChanges", func(t *testing.T) { subject{t, open(t)}.checkUnchangeable() })
}

type subject struct {
	*testing.T
	p vfs.Provider
}

func (s subject) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// fails accepts any of the wanted errors, since hosts differ.
func (s subject) fails(what string, err error, wanted ...error) {
	s.Helper()
	if !slices.ContainsFunc(wanted, func(want error) bool { return errors.Is(err, want) }) {
		s.Errorf("%s: got %v, want one of %q", what, err, wanted)
	}
}

func (s subject) attr(name string) vfs.Attr {
	s.Helper()
	attr, err := s.p.Lstat(s.Context(), name)
	s.ok(err)
	return attr
}

func (s subject) create(name, content string) vfs.File {
	s.Helper()
	file, err := s.p.Create(s.Context(), name, 0o644)
	s.ok(err)
	s.writeAt(file, content, 0)
	return file
}

func (s subject) write(name, content string) {
	s.Helper()
	s.ok(s.create(name, content).Close())
}

func (s subject) writeAt(file vfs.File, content string, offset int64) {
	s.Helper()
	if n, err := file.WriteAt([]byte(content), offset); err != nil || n != len(content) {
		s.Fatalf("wrote %d of %d bytes: %v", n, len(content), err)
	}
}

func (s subject) mkdir(names ...string) {
	s.Helper()
	for _, name := range names {
		s.ok(s.p.Mkdir(s.Context(), name, 0o755))
	}
}

func (s subject) open(name string, access vfs.Access) vfs.File {
	s.Helper()
	file, err := s.p.Open(s.Context(), name, access)
	s.ok(err)
	return file
}

func (s subject) fileHolds(file vfs.File, want string) {
	s.Helper()
	got, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<30))
	s.ok(err)
	if string(got) != want {
		s.Errorf("read %d bytes %.40q, want %d bytes %.40q", len(got), got, len(want), want)
	}
}

func (s subject) holds(name, want string) {
	s.Helper()
	file := s.open(name, vfs.Read)
	s.fileHolds(file, want)
	s.ok(file.Close())
	if size := s.attr(name).Size; size != int64(len(want)) {
		s.Errorf("%s has size %d, want %d", name, size, len(want))
	}
}

func (s subject) absent(name string) {
	s.Helper()
	_, err := s.p.Lstat(s.Context(), name)
	s.fails("Lstat "+name, err, fs.ErrNotExist)
}

// lists also checks each entry against Lstat.
func (s subject) lists(dir string, want ...string) {
	s.Helper()
	entries, err := s.p.ReadDir(s.Context(), dir)
	s.ok(err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name)
		attr := s.attr(strings.TrimPrefix(dir+"/"+entry.Name, "./"))
		if attr.Ino != entry.Ino || attr.Mode != entry.Mode || attr.Size != entry.Size || !attr.ModTime.Equal(entry.ModTime) {
			s.Errorf("%s is listed as %+v, but Lstat says %+v", entry.Name, entry.Attr, attr)
		}
	}
	slices.Sort(got)
	if want = slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		s.Errorf("%s holds %d names %.10q, want %d names %.10q", dir, len(got), got, len(want), want)
	}
}

func closed(file vfs.File, err error) error {
	if err == nil {
		return file.Close()
	}
	return err
}

func errorOf[T any](_ T, err error) error { return err }

// notThroughLink is what a name that passes through a symbolic link may give.
var notThroughLink = []error{syscall.ENOTDIR, syscall.ELOOP, fs.ErrNotExist}
