package vfs

import (
	"context"
	"errors"
	"hash/fnv"
	"io"
	"io/fs"
	"sync"
	"syscall"
)

// FS shows fsys, read-only. Symbolic links are shown as such where fsys is an
// [fs.ReadLinkFS]. For a folder of the host use [Host]: [os.DirFS] can be led
// outside by a link that appears at the wrong moment.
func FS(fsys fs.FS) Provider { return fsProvider{fsys: fsys} }

type fsProvider struct {
	unchangeable
	fsys fs.FS
}

// inoOf numbers a file that has nothing but its name to tell it by.
func inoOf(name string) uint64 {
	hash := fnv.New64a()
	_, _ = io.WriteString(hash, name)
	return madeUpIno(hash.Sum64())
}

// madeUpIno stays above the numbers of real disks, and exact in a float64.
func madeUpIno(bits uint64) uint64 { return 1<<52 | bits>>12 }

func attrOfInfo(name string, info fs.FileInfo) Attr {
	mode := info.Mode()
	if mode.Perm() == 0 { // The file system keeps none, and only root could read it.
		if mode |= 0o444; mode.IsDir() {
			mode |= 0o111
		}
	}
	return Attr{Ino: inoOf(name), Mode: mode, Links: 1, Size: info.Size(), ModTime: info.ModTime()}
}

func (p fsProvider) Lstat(_ context.Context, name string) (Attr, error) {
	if _, err := split(name); err != nil {
		return Attr{}, pathError("lstat", name, err)
	}
	for i := range len(name) {
		if name[i] != '/' {
			continue
		}
		if parent, err := fs.Lstat(p.fsys, name[:i]); err == nil && !parent.IsDir() {
			return Attr{}, pathError("lstat", name, syscall.ENOTDIR)
		}
	}
	info, err := fs.Lstat(p.fsys, name)
	if err != nil {
		return Attr{}, err
	}
	return attrOfInfo(name, info), nil
}

func (p fsProvider) ReadDir(ctx context.Context, name string) ([]Entry, error) {
	if attr, err := p.Lstat(ctx, name); err != nil {
		return nil, err
	} else if !attr.Mode.IsDir() {
		return nil, pathError("readdir", name, syscall.ENOTDIR)
	}
	listed, err := fs.ReadDir(p.fsys, name)
	var entries []Entry
	for _, entry := range listed {
		if info, err := entry.Info(); err == nil {
			entries = append(entries, Entry{entry.Name(), attrOfInfo(join(name, entry.Name()), info)})
		}
	}
	return entries, err
}

func (p fsProvider) Readlink(ctx context.Context, name string) (string, error) {
	if _, err := p.Lstat(ctx, name); err != nil {
		return "", err
	}
	return fs.ReadLink(p.fsys, name)
}

func (p fsProvider) Open(ctx context.Context, name string, access Access) (File, error) {
	if access != Read {
		return nil, pathError("open", name, syscall.EROFS)
	}
	attr, err := p.Lstat(ctx, name)
	if err == nil {
		err = requireRegular(attr.Mode)
	}
	if err != nil {
		return nil, pathError("open", name, err)
	}
	file, err := p.fsys.Open(name)
	if err != nil {
		return nil, err
	}
	return &fsFile{fsys: p.fsys, name: name, file: file}, nil
}

func (fsProvider) Space(context.Context) (Space, error) { return Space{ReadOnly: true}, nil }

// fsFile reads at any offset, even from a file that can only be read in order,
// as those of a zip archive.
type fsFile struct {
	fsys fs.FS
	name string

	mu       sync.Mutex
	file     fs.File
	position int64
}

func (f *fsFile) ReadAt(buffer []byte, offset int64) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if file, ok := f.file.(io.ReaderAt); ok {
		if info, err := f.file.Stat(); err == nil && offset >= info.Size() {
			return 0, io.EOF // Some call this an invalid offset.
		}
		return file.ReadAt(buffer, offset)
	}
	if err := f.seek(offset); err != nil {
		return 0, err
	}
	n, err := io.ReadFull(f.file, buffer)
	f.position += int64(n)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		if info, statErr := f.file.Stat(); statErr == nil && f.position >= info.Size() {
			err = io.EOF
		}
	}
	return n, err
}

func (f *fsFile) seek(offset int64) (err error) {
	if file, ok := f.file.(io.Seeker); ok {
		f.position, err = file.Seek(offset, io.SeekStart)
		return err
	}
	if offset < f.position {
		again, err := f.fsys.Open(f.name)
		if err != nil {
			return err
		}
		_ = f.file.Close()
		f.file, f.position = again, 0
	}
	skipped, err := io.CopyN(io.Discard, f.file, offset-f.position)
	f.position += skipped
	return err
}

func (f *fsFile) Stat() (Attr, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	info, err := f.file.Stat()
	if err != nil {
		return Attr{}, err
	}
	return attrOfInfo(f.name, info), nil
}

func (f *fsFile) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.file.Close()
}

func (*fsFile) WriteAt([]byte, int64) (int, error) { return 0, syscall.EBADF }
func (*fsFile) Truncate(int64) error               { return syscall.EBADF }
