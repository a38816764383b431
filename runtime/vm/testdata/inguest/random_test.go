package inguest

import (
	"bytes"
	"flag"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

var (
	seed  = flag.Uint64("seed", 1, "of the random operations")
	steps = flag.Int("steps", 1000, "how many operations")
)

// player makes random system calls in one folder, and describes their outcomes.
type player struct {
	root   string
	random *rand.Rand
	open   [4]int
}

func (p *player) name() string {
	name := string(rune('a' + p.random.IntN(4)))
	for p.random.IntN(3) == 0 {
		name = string(rune('a'+p.random.IntN(2))) + "/" + name
	}
	return name
}

func describe(stat unix.Stat_t) string {
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return fmt.Sprintf("%o", stat.Mode)
	}
	return fmt.Sprintf("%o, %d bytes, %d links", stat.Mode, stat.Size, stat.Nlink)
}

func (p *player) step() string {
	r := p.random
	a, b, slot, offset, size := p.name(), p.name(), r.IntN(len(p.open)), r.Int64N(100_000), r.IntN(1<<r.IntN(18))
	pathA, pathB, fd := p.root+"/"+a, p.root+"/"+b, p.open[slot]
	data := bytes.Repeat([]byte{byte(1 + r.IntN(255))}, size)
	var stat unix.Stat_t
	switch r.IntN(20) {
	case 0, 1, 2:
		flags := []int{unix.O_CREAT, unix.O_CREAT, unix.O_CREAT | unix.O_EXCL, unix.O_CREAT | unix.O_TRUNC, unix.O_APPEND, 0}[r.IntN(6)]
		opened, err := unix.Open(pathA, unix.O_RDWR|flags, 0o644)
		if err == nil {
			_ = unix.Close(fd)
			p.open[slot] = opened
		}
		return fmt.Sprintln("open", a, flags, slot, err)
	case 3, 4, 5:
		n, err := unix.Pwrite(fd, data, offset)
		return fmt.Sprintln("write", slot, offset, n, err)
	case 6, 7:
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) // So that the host answers.
		n, err := unix.Pread(fd, data, offset)
		return fmt.Sprintln("read", slot, offset, n, crc32.ChecksumIEEE(data), err)
	case 8:
		return fmt.Sprintln("truncate", slot, offset, unix.Ftruncate(fd, offset))
	case 9:
		err := unix.Fstat(fd, &stat)
		return fmt.Sprintln("fstat", slot, describe(stat), err, unix.Fsync(fd))
	case 10:
		return fmt.Sprintln("mkdir", a, unix.Mkdir(pathA, 0o755))
	case 11:
		return fmt.Sprintln("rmdir", a, unix.Rmdir(pathA))
	case 12, 13:
		return fmt.Sprintln("unlink", a, unix.Unlink(pathA))
	case 14, 15:
		return fmt.Sprintln("rename", a, b, unix.Rename(pathA, pathB))
	case 16:
		return fmt.Sprintln("link", a, b, unix.Link(pathA, pathB))
	case 17:
		if r.IntN(2) == 0 {
			return fmt.Sprintln("symlink", b, a, unix.Symlink(b, pathA))
		}
		return fmt.Sprintln("chmod", a, unix.Chmod(pathA, 0o700|uint32(size)&0o77))
	case 18:
		when := time.Unix(offset, int64(size))
		failed := os.Chtimes(pathA, when, when) != nil
		err := unix.Stat(pathA, &stat)
		return fmt.Sprintln("touch", a, failed, stat.Mtim, describe(stat), err)
	}
	return p.tree()
}

func (p *player) tree() string {
	var text strings.Builder
	_ = filepath.WalkDir(p.root, func(path string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		statErr := unix.Lstat(path, &stat)
		target, _ := os.Readlink(path)
		var content []byte
		if entry.Type().IsRegular() {
			content, _ = os.ReadFile(path)
		}
		fmt.Fprintln(&text, path[len(p.root):], describe(stat), target, crc32.ChecksumIEEE(content), err, statErr)
		return nil
	})
	return text.String()
}

func TestRandomOperations(t *testing.T) {
	newPlayer := func(parent string) *player {
		return &player{newDir(t, parent), rand.New(rand.NewPCG(*seed, 0)), [4]int{-1, -1, -1, -1}}
	}
	mount, disk := newPlayer(os.Getenv("MOUNT")), newPlayer("/var/tmp")
	var history []string
	for step := range *steps {
		got, want := mount.step(), disk.step()
		if got != want {
			t.Fatalf("seed %d, step %d, after\n%s\nmount: %s\n disk: %s", *seed, step, strings.Join(history[max(0, step-30):], ""), got, want)
		}
		history = append(history, got)
	}
	if err := os.WriteFile("/proc/sys/vm/drop_caches", []byte("3"), 0); err != nil {
		t.Fatal(err)
	}
	if got, want := mount.tree(), disk.tree(); got != want {
		t.Errorf("at the end the mount holds\n%s\nand the disk\n%s", got, want)
	}
}
