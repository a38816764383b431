package vfstest

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gondolin/gondolin/runtime/vfs"
)

var writableChecks = []struct {
	name string
	run  func(subject)
}{
	{"Content", checkContent},
	{"Names", checkNames},
	{"Attributes", checkAttributes},
	{"Remove", checkRemove},
	{"Rename", checkRename},
	{"RenameRefusals", checkRenameRefusals},
	{"HardLinks", checkHardLinks},
	{"LinksAreNotFollowed", checkLinksAreNotFollowed},
	{"OpenFilesOutliveNames", checkOpenFiles},
	{"Parallel", checkParallel},
}

func checkContent(s subject) {
	file := s.create("f", "hello world")
	s.writeAt(file, "J", 0)
	s.writeAt(file, "end", 200_000)
	s.fileHolds(file, "Jello world"+strings.Repeat("\x00", 200_000-11)+"end")
	s.ok(file.Truncate(3))
	s.ok(file.Truncate(6))
	s.ok(s.p.Sync(s.Context(), "f"))
	s.ok(s.p.Sync(s.Context(), "."))
	s.ok(file.Close())
	s.holds("f", "Jel\x00\x00\x00")

	file = s.open("f", vfs.ReadWrite)
	s.writeAt(file, "ly", 3)
	s.ok(file.Close())
	s.holds("f", "Jelly\x00")
}

func checkNames(s subject) {
	ctx, p := s.Context(), s.p
	names := []string{"with space", "colon:", "new\nline", `back\slash`, "日本語", "-", "...", ".wh.x", "%2F", strings.Repeat("n", 255)}
	for _, name := range names {
		s.write(name, name)
	}
	s.lists(".", names...)
	for _, name := range names {
		s.holds(name, name)
	}
	s.fails("Create twice", closed(p.Create(ctx, "-", 0o644)), fs.ErrExist)
	s.fails("Mkdir on a file", p.Mkdir(ctx, "-", 0o755), fs.ErrExist)
	s.fails("Symlink on a file", p.Symlink(ctx, "x", "-"), fs.ErrExist)
	s.fails("Create in nothing", closed(p.Create(ctx, "missing/f", 0o644)), fs.ErrNotExist)
	s.fails("Create in a file", closed(p.Create(ctx, "-/f", 0o644)), syscall.ENOTDIR)
	s.fails("a long name", p.Mkdir(ctx, strings.Repeat("n", 256), 0o755), syscall.ENAMETOOLONG)
	if p.Mkdir(ctx, "../outside", 0o755) == nil {
		s.Error("Mkdir accepts ../outside")
	}
}

func checkAttributes(s subject) {
	ctx, p := s.Context(), s.p
	s.ok(closed(p.Create(ctx, "f", 0o666|fs.ModeSetuid)))
	s.ok(p.Mkdir(ctx, "d", 0o777))
	if file, dir := s.attr("f").Mode, s.attr("d").Mode; file != 0o666 || dir != fs.ModeDir|0o777 {
		s.Errorf("made with modes %v and %v, want 0666 and 0777", file, dir)
	}
	then := time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)
	for _, name := range []string{"f", "d"} {
		before := s.attr(name)
		s.ok(p.Chmod(ctx, name, 0o750|fs.ModeSetuid|fs.ModeSetgid))
		s.ok(p.SetModTime(ctx, name, then))
		if after := s.attr(name); after.Mode != before.Mode.Type()|0o750 || !after.ModTime.Equal(then) || after.Ino != before.Ino {
			s.Errorf("%s is %+v, want mode 0750 without setuid, time %v and inode %d", name, after, then, before.Ino)
		}
	}
	file := s.open("f", vfs.ReadWrite)
	s.writeAt(file, "x", 0)
	s.ok(file.Close())
	s.write("d/new", "")
	for _, name := range []string{"f", "d"} {
		if s.attr(name).ModTime.Equal(then) {
			s.Errorf("changing %s left its time alone", name)
		}
	}
	s.fails("Chmod of nothing", p.Chmod(ctx, "missing", 0o644), fs.ErrNotExist)
}

func checkRemove(s subject) {
	ctx, p := s.Context(), s.p
	s.mkdir("d")
	s.write("d/f", "old")
	s.fails("Remove of a full directory", p.Remove(ctx, "d"), syscall.ENOTEMPTY)
	s.ok(p.Remove(ctx, "d/f"))
	s.fails("Remove twice", p.Remove(ctx, "d/f"), fs.ErrNotExist)
	s.ok(p.Remove(ctx, "d"))
	s.absent("d")
	s.mkdir("d")
	s.lists("d")
}

func checkRename(s subject) {
	ctx, p := s.Context(), s.p
	s.mkdir("a", "a/sub", "empty")
	s.write("a/sub/f", "moved")
	s.write("replaced", "old")
	ino := s.attr("a/sub/f").Ino
	s.ok(p.Rename(ctx, "a", "empty"))
	s.absent("a")
	s.holds("empty/sub/f", "moved")
	s.ok(p.Rename(ctx, "empty/sub/f", "replaced"))
	s.ok(p.Rename(ctx, "replaced", "replaced"))
	s.holds("replaced", "moved")
	s.lists("empty/sub")
	if got := s.attr("replaced").Ino; got != ino {
		s.Errorf("renaming changed the inode number from %d to %d", ino, got)
	}
}

func checkRenameRefusals(s subject) {
	ctx, p := s.Context(), s.p
	s.mkdir("d", "full", "full/sub")
	s.write("f", "kept")
	s.fails("nothing", p.Rename(ctx, "missing", "new"), fs.ErrNotExist)
	s.fails("into nothing", p.Rename(ctx, "f", "missing/new"), fs.ErrNotExist)
	s.fails("a file onto a directory", p.Rename(ctx, "f", "d"), syscall.EISDIR)
	s.fails("a directory onto a file", p.Rename(ctx, "d", "f"), syscall.ENOTDIR)
	s.fails("onto a full directory", p.Rename(ctx, "d", "full"), syscall.ENOTEMPTY, fs.ErrExist)
	s.fails("into itself", p.Rename(ctx, "full", "full/sub/new"), syscall.EINVAL)
	s.lists(".", "d", "f", "full")
	s.holds("f", "kept")
}

func checkHardLinks(s subject) {
	ctx, p := s.Context(), s.p
	s.write("a", "one")
	if err := p.Link(ctx, "a", "b"); errors.Is(err, errors.ErrUnsupported) {
		s.absent("b")
		return
	}
	if a, b := s.attr("a"), s.attr("b"); a.Ino != b.Ino || a.Links != 2 || b.Links != 2 {
		s.Errorf("the two names are %+v and %+v, want one inode with 2 links", a, b)
	}
	file := s.open("b", vfs.ReadWrite)
	s.writeAt(file, "two", 0)
	s.ok(file.Close())
	s.holds("a", "two")
	s.ok(p.Rename(ctx, "a", "b"))
	s.lists(".", "a", "b")
	s.fails("Link on a name", p.Link(ctx, "a", "b"), fs.ErrExist)
	s.ok(p.Remove(ctx, "a"))
	s.holds("b", "two")
	if links := s.attr("b").Links; links != 1 {
		s.Errorf("%d links are left, want 1", links)
	}
	s.mkdir("d")
	s.fails("Link to a directory", p.Link(ctx, "d", "e"), fs.ErrPermission)
}

func checkLinksAreNotFollowed(s subject) {
	ctx, p := s.Context(), s.p
	s.mkdir("d")
	s.write("d/f", "kept")
	s.write("g", "")
	before := s.attr("d/f")
	for name, target := range map[string]string{"to-d": "d", "to-f": "d/f", "dangling": "d/new", "out": "../../etc"} {
		s.ok(p.Symlink(ctx, target, name))
		if got, err := p.Readlink(ctx, name); err != nil || got != target {
			s.Errorf("%s reads %q, %v; want %q", name, got, err, target)
		}
	}
	for what, err := range map[string]error{
		"Open":        closed(p.Open(ctx, "to-f", vfs.ReadWrite)),
		"Create":      closed(p.Create(ctx, "to-d/new", 0o644)),
		"Mkdir":       p.Mkdir(ctx, "to-d/new", 0o755),
		"Symlink":     p.Symlink(ctx, "x", "to-d/new"),
		"Link":        p.Link(ctx, "to-d/f", "new"),
		"Rename from": p.Rename(ctx, "to-d/f", "new"),
		"Rename to":   p.Rename(ctx, "g", "to-d/f"),
		"Remove":      p.Remove(ctx, "to-d/f"),
		"Chmod":       p.Chmod(ctx, "to-d/f", 0o600),
	} {
		s.fails(what+" through a link", err, append(notThroughLink, errors.ErrUnsupported)...)
	}
	s.fails("Create on a dangling link", closed(p.Create(ctx, "dangling", 0o644)), fs.ErrExist)
	_ = p.Chmod(ctx, "to-f", 0o600) // Either may be refused; neither may reach the target.
	_ = p.SetModTime(ctx, "to-f", time.Unix(1, 0))
	s.ok(p.Remove(ctx, "to-f"))
	s.lists("d", "f")
	if after := s.attr("d/f"); after.Mode != before.Mode || !after.ModTime.Equal(before.ModTime) {
		s.Errorf("the link's target went from %+v to %+v", before, after)
	}
}

func checkOpenFiles(s subject) {
	file := s.create("f", "one")
	s.ok(s.p.Rename(s.Context(), "f", "g"))
	s.writeAt(file, " two", 3)
	s.holds("g", "one two")
	s.ok(s.p.Remove(s.Context(), "g"))
	s.write("g", "another")
	s.writeAt(file, " three", 7)
	s.fileHolds(file, "one two three")
	if attr, err := file.Stat(); err != nil || attr.Size != 13 || attr.Links != 0 {
		s.Errorf("the removed file is %+v, %v; want 13 bytes and no link", attr, err)
	}
	s.ok(file.Close())
	s.holds("g", "another")
}

func checkParallel(s subject) {
	ctx, p := s.Context(), s.p
	var workers sync.WaitGroup
	var names []string
	for worker := range 4 {
		name := fmt.Sprint("file", worker)
		names = append(names, name)
		workers.Go(func() {
			for range 10 {
				if err := errors.Join(closed(p.Create(ctx, name+".new", 0o644)), p.Rename(ctx, name+".new", name),
					errorOf(p.Lstat(ctx, name)), errorOf(p.ReadDir(ctx, "."))); err != nil {
					s.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
	s.lists(".", names...)
}
