package transfer

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	maxNameLength  = 4096
	maxDirectories = 1 << 18
	// maxDirectoryNames is in bytes, for all the directories of a copy.
	maxDirectoryNames = 64 << 20
)

// Owner is who gets what is made.
type Owner struct{ UID, GID int }

// Destination says where a stream goes, by the rules of `cp -R`.
type Destination struct {
	// Path is the copy's own path or, if it is a directory, the one to copy into.
	Path string
	// Base is the source's last element, or "." to copy a directory's contents.
	Base string
	// Owner, if set, gets everything that is made.
	Owner *Owner
}

// Base returns what Destination.Base is for a source's path.
func Base(source string) string {
	if base := path.Base(source); base != "/" && base != ".." {
		return base
	}
	return "."
}

// Unpack writes what Pack read. It trusts nothing in the stream: it writes only
// at or below the copy's own path, and makes no device and no setuid file. A file
// that exists is replaced only once its successor is complete.
func Unpack(r io.Reader, to Destination) error {
	archive := tar.NewReader(r)
	top, err := archive.Next()
	if err != nil {
		return cutShort(err)
	}
	if top.Name != "." || top.Typeflag != tar.TypeDir && top.Typeflag != tar.TypeReg {
		return fmt.Errorf("the copy begins with the unexpected entry %.200q", top.Name)
	}
	parent, name, err := to.place(top.Typeflag == tar.TypeDir)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(parent)
	if err != nil {
		return err
	}
	defer root.Close()
	u := &unpacker{root: root, owner: to.Owner}
	if info, err := root.Lstat(name); err == nil && top.Typeflag == tar.TypeDir && !info.IsDir() {
		return notDirectory(filepath.Join(parent, name))
	}
	if err := u.write(name, top, archive); err != nil {
		return err
	}
	if top.Typeflag == tar.TypeDir {
		err = u.fill(name, archive)
	}
	return errors.Join(err, u.finishDirectories())
}

// place returns the copy's directory and name.
func (to Destination) place(isDir bool) (parent, name string, err error) {
	info, err := os.Stat(to.Path)
	switch {
	case err == nil && info.IsDir():
		return to.Path, to.Base, nil
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return "", "", err
	case strings.HasSuffix(to.Path, "/") && !isDir:
		return "", "", fmt.Errorf("there is no directory %s to copy into; make it first", to.Path)
	}
	parent, name = filepath.Split(strings.TrimRight(to.Path, "/"))
	if parent == "" {
		parent = "."
	}
	return parent, name, nil
}

type unpacker struct {
	root  *os.Root
	owner *Owner
	// made lists the new directories, which get their modes and times last.
	made      []madeDirectory
	madeNames int
}

type madeDirectory struct {
	name     string
	perm     fs.FileMode
	modified time.Time
}

// fill writes the remaining entries through a root of the copy's own, so that no
// link leads even to its siblings.
func (u *unpacker) fill(dir string, archive *tar.Reader) error {
	root, err := u.root.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	inner := &unpacker{root: root, owner: u.owner}
	for {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return inner.finishDirectories()
		case err != nil:
			return err
		case !filepath.IsLocal(header.Name) || header.Name != path.Clean(header.Name) || header.Name == "." || len(header.Name) > maxNameLength:
			return fmt.Errorf("refusing the name %.200q, which is not below the destination", header.Name)
		}
		if err := inner.write(header.Name, header, archive); err != nil {
			return err
		}
	}
}

func (u *unpacker) write(name string, header *tar.Header, content io.Reader) error {
	// Pack writes none. With them a few bytes could stand for a sparse file of any size.
	if len(header.PAXRecords) > 0 {
		return fmt.Errorf("refusing %.200q, which has extended headers", name)
	}
	perm := fs.FileMode(header.Mode).Perm()
	switch header.Typeflag {
	case tar.TypeDir:
		return u.makeDirectory(madeDirectory{name, perm, header.ModTime})
	case tar.TypeSymlink:
		return u.replace(name, func(name string) error { return u.root.Symlink(header.Linkname, name) })
	case tar.TypeReg:
		return u.replace(name, func(name string) error { return u.makeFile(name, perm, header.ModTime, content) })
	}
	return fmt.Errorf("refusing %.200q, which is neither a file, a directory nor a symbolic link", name)
}

func (u *unpacker) makeDirectory(dir madeDirectory) error {
	if u.madeNames += len(dir.name); len(u.made) >= maxDirectories || u.madeNames > maxDirectoryNames {
		return fmt.Errorf("the copy has more than %d directories, or %d MiB of their names; copy it in parts", maxDirectories, maxDirectoryNames>>20)
	}
	err := u.root.Mkdir(dir.name, 0o700)
	if err == nil {
		u.made = append(u.made, dir)
		u.give(dir.name)
		return nil
	}
	if info, statErr := u.root.Stat(dir.name); statErr == nil && info.IsDir() {
		return nil
	}
	if errors.Is(err, fs.ErrExist) {
		return notDirectory(filepath.Join(u.root.Name(), dir.name))
	}
	return err
}

func (u *unpacker) makeFile(name string, perm fs.FileMode, modified time.Time, content io.Reader) error {
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(cutShort(err), file.Close()); err != nil {
		_ = u.root.Remove(name)
		return err
	}
	return u.root.Chtimes(name, modified, modified)
}

// replace calls create, which fails if its name exists, for name or else for a
// neighbour that then takes its place.
func (u *unpacker) replace(name string, create func(string) error) error {
	made, err := name, create(name)
	for i := 0; errors.Is(err, fs.ErrExist) && i < 100; i++ {
		made = path.Join(path.Dir(name), ".gondolin-copy-"+strconv.Itoa(i))
		err = create(made)
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok && failure.Path == made {
		failure.Path = filepath.Join(u.root.Name(), name)
	}
	if err != nil {
		return err
	}
	u.give(made)
	if made == name {
		return nil
	}
	if err := u.root.Rename(made, name); err != nil {
		_ = u.root.Remove(made)
		return fmt.Errorf("replacing %s: %w", filepath.Join(u.root.Name(), name), errors.Unwrap(err))
	}
	return nil
}

func (u *unpacker) give(name string) {
	if u.owner != nil {
		_ = u.root.Lchown(name, u.owner.UID, u.owner.GID) // A mount may decide owners itself.
	}
}

func (u *unpacker) finishDirectories() (err error) {
	for _, dir := range slices.Backward(u.made) {
		// Unlike Mkdir, Chmod knows no umask, so leave out what that usually does.
		err = errors.Join(err, u.root.Chtimes(dir.name, dir.modified, dir.modified), u.root.Chmod(dir.name, dir.perm&^0o022))
	}
	return err
}

func notDirectory(path string) error {
	return fmt.Errorf("%s exists and is not a directory; move it away, or copy to another place", path)
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the copy was cut short")
	}
	return err
}
