package vfs

import (
	"encoding/binary"
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const searchOnly = unix.O_PATH

func openBelow(root int, elements []string) (int, error) {
	dir, err := unix.Openat2(root, strings.Join(elements, "/"), &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	if err == nil || errors.Is(err, unix.ENOENT) {
		return dir, err
	}
	return walkBelow(root, elements) // An old kernel, a seccomp filter or a very long name.
}

func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// chmodAt goes through /proc because fchmodat follows links before Linux 6.6.
func chmodAt(dir int, base string, mode uint32) error {
	fd, err := unix.Openat(dir, base, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Chmod(procPath(fd), mode)
}

const watchedEvents = unix.IN_ATTRIB | unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE

// watches reads inotify's queue only when asked, so an answer covers all that
// has happened before the question, and no goroutine is needed.
type watches struct {
	mu      sync.Mutex
	queue   *os.File
	fd      int
	closed  bool
	clock   uint64
	changed map[int32]uint64 // by watch descriptor
}

func (w *watches) revision(parent int, base string) (uint64, bool) {
	dir, err := unix.Openat(parent, base, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, false
	}
	defer unix.Close(dir)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed || !isLocal(dir) {
		return 0, false
	}
	if w.queue == nil {
		if w.fd, err = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC); err != nil {
			return 0, false
		}
		w.queue, w.changed = os.NewFile(uintptr(w.fd), "inotify"), map[int32]uint64{}
	}
	w.drain()
	watch, err := unix.InotifyAddWatch(w.fd, procPath(dir), watchedEvents)
	if err != nil {
		return 0, false
	}
	if w.changed[int32(watch)] == 0 {
		w.clock++
		w.changed[int32(watch)] = w.clock
	}
	return w.changed[int32(watch)], true
}

func (w *watches) drain() {
	var buffer [4096]byte
	for {
		n, _ := unix.Read(w.fd, buffer[:])
		if n <= 0 {
			return
		}
		for events := buffer[:n]; len(events) >= unix.SizeofInotifyEvent; {
			watch, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
			events = events[unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:]):]
			if mask&unix.IN_Q_OVERFLOW != 0 {
				clear(w.changed)
			}
			delete(w.changed, watch)
		}
	}
}

// isLocal is false where another machine could make a change that inotify misses.
func isLocal(fd int) bool {
	const zfs = 0x2fc12fc1
	var stat unix.Statfs_t
	if unix.Fstatfs(fd, &stat) != nil {
		return false
	}
	switch uint32(stat.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfs:
		return true
	}
	return false
}

func (w *watches) close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	queue := w.queue
	w.queue, w.closed = nil, true
	if queue == nil {
		return nil
	}
	return queue.Close()
}
