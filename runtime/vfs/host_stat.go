package vfs

import (
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
)

// integer covers the fields of Stat_t and Statfs_t, whose types differ among hosts.
type integer interface {
	~uint16 | ~int32 | ~uint32 | ~int64 | ~uint64
}

func widen[T integer](value T) uint64 { return uint64(value) }

func deviceOf(stat *unix.Stat_t) uint64 { return widen(stat.Dev) }

// attrOfStat keeps inode numbers apart where another file system is mounted below the root.
func attrOfStat(stat *unix.Stat_t, rootDevice uint64) Attr {
	return Attr{
		Ino:        stat.Ino ^ (deviceOf(stat)^rootDevice)<<36,
		Mode:       modeOf(stat),
		Links:      uint32(widen(stat.Nlink)),
		Size:       stat.Size,
		ModTime:    time.Unix(stat.Mtim.Unix()),
		ChangeTime: time.Unix(stat.Ctim.Unix()),
	}
}

func modeOf(stat *unix.Stat_t) fs.FileMode {
	mode := fs.FileMode(stat.Mode) & fs.ModePerm
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
	case unix.S_IFDIR:
		mode |= fs.ModeDir
	case unix.S_IFLNK:
		mode |= fs.ModeSymlink
	case unix.S_IFIFO:
		mode |= fs.ModeNamedPipe
	case unix.S_IFSOCK:
		mode |= fs.ModeSocket
	default:
		mode |= fs.ModeDevice
	}
	if stat.Mode&unix.S_ISUID != 0 {
		mode |= fs.ModeSetuid
	}
	if stat.Mode&unix.S_ISGID != 0 {
		mode |= fs.ModeSetgid
	}
	if stat.Mode&unix.S_ISVTX != 0 {
		mode |= fs.ModeSticky
	}
	return mode
}

func unixPermissions(mode fs.FileMode) uint32 {
	if mode&fs.ModeSticky != 0 {
		return uint32(mode.Perm()) | unix.S_ISVTX
	}
	return uint32(mode.Perm())
}

func spaceOf(stat *unix.Statfs_t) Space {
	return Space{Total: int64(stat.Blocks * widen(stat.Bsize)), Free: int64(stat.Bavail * widen(stat.Bsize))}
}
