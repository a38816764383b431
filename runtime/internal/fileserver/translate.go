package fileserver

import (
	"errors"
	"io/fs"
	"syscall"

	"github.com/gondolin/gondolin/internal/guest/wire/filewire"
	"github.com/gondolin/gondolin/runtime/vfs"
)

// linuxErrnos is searched in order. ENOTEMPTY comes first since it "is" fs.ErrExist too.
var linuxErrnos = []struct {
	err   error
	errno filewire.Errno
}{
	{syscall.ENOTEMPTY, 39}, {syscall.EPERM, 1}, {syscall.EBADF, 9}, {syscall.EAGAIN, 11}, {syscall.ENOMEM, 12},
	{syscall.EBUSY, 16}, {syscall.EXDEV, 18}, {syscall.ENOTDIR, 20}, {syscall.EISDIR, 21}, {syscall.EINVAL, 22},
	{syscall.ENFILE, 23}, {syscall.EMFILE, 23}, {syscall.ETXTBSY, 26}, {syscall.EFBIG, 27}, {syscall.ENOSPC, 28},
	{syscall.EROFS, 30}, {syscall.EMLINK, 31}, {syscall.ERANGE, 34}, {syscall.ENAMETOOLONG, 36}, {syscall.ELOOP, 40},
	{syscall.EILSEQ, 84}, {syscall.ETIMEDOUT, 110}, {syscall.ESTALE, 116}, {syscall.EDQUOT, 122},
	{fs.ErrNotExist, 2}, {fs.ErrPermission, 13}, {fs.ErrExist, 17}, {fs.ErrInvalid, 22},
	// Never ENOSYS, after which the guest's kernel would not ask again.
	{errors.ErrUnsupported, 95},
}

const linuxEIO = 5

func errnoOf(err error) filewire.Errno {
	if err == nil {
		return 0
	}
	for _, known := range linuxErrnos {
		if errors.Is(err, known.err) {
			return known.errno
		}
	}
	return linuxEIO
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP)
}

func wireAttr(attr vfs.Attr) filewire.Attr {
	mode, links := uint32(attr.Mode.Perm()), max(attr.Links, 1)
	if attr.Mode&fs.ModeSticky != 0 {
		mode |= sticky
	}
	switch attr.Mode.Type() {
	case 0:
		mode |= filewire.TypeRegular
	case fs.ModeDir:
		// One link means "not counted"; wrappers would make a count wrong.
		mode, links = mode|filewire.TypeDir, 1
	case fs.ModeSymlink:
		mode |= filewire.TypeSymlink
	case fs.ModeNamedPipe:
		mode |= filewire.TypeFIFO
	case fs.ModeSocket:
		mode |= filewire.TypeSocket
	default:
		mode |= filewire.TypeDevice
	}
	wired := filewire.Attr{Ino: attr.Ino, Size: max(attr.Size, 0), Mode: mode, Links: links}
	if !attr.ModTime.IsZero() {
		wired.ModTime, wired.ModNanos = attr.ModTime.Unix(), uint32(attr.ModTime.Nanosecond())
	}
	wired.ChangeTime, wired.ChangeNanos = wired.ModTime, wired.ModNanos
	if !attr.ChangeTime.IsZero() {
		wired.ChangeTime, wired.ChangeNanos = attr.ChangeTime.Unix(), uint32(attr.ChangeTime.Nanosecond())
	}
	return wired
}

const sticky = 0o1000

// permissionsOf drops setuid and setgid, whatever the provider would make of them.
func permissionsOf(mode uint16) fs.FileMode {
	if mode&sticky != 0 {
		return fs.FileMode(mode).Perm() | fs.ModeSticky
	}
	return fs.FileMode(mode).Perm()
}
