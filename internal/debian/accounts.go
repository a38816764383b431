package debian

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/gondolin/gondolin/build/fstree"
)

const (
	shadowGroup   = 42
	noGroup       = 65534
	firstSystemID = 100
)

// Debian's policy fixes these numbers, and packages' files are owned by them.
var (
	fixedUsers = []account{
		{"root", 0, 0, "/root"}, {"daemon", 1, 1, "/usr/sbin"}, {"bin", 2, 2, "/bin"}, {"sys", 3, 3, "/dev"},
		{"man", 6, 12, "/var/cache/man"}, {"mail", 8, 8, "/var/mail"}, {"www-data", 33, 33, "/var/www"},
		{"_apt", 42, noGroup, "/nonexistent"}, {"nobody", 65534, noGroup, "/nonexistent"},
	}
	fixedGroups = []struct {
		name string
		id   int
	}{
		{"root", 0}, {"daemon", 1}, {"bin", 2}, {"sys", 3}, {"adm", 4}, {"tty", 5}, {"disk", 6}, {"mail", 8}, {"man", 12},
		{"kmem", 15}, {"dialout", 20}, {"sudo", 27}, {"audio", 29}, {"www-data", 33}, {"src", 40}, {"shadow", shadowGroup},
		{"utmp", 43}, {"video", 44}, {"plugdev", 46}, {"staff", 50}, {"games", 60}, {"users", 100}, {"nogroup", noGroup},
	}
	// daemons do not start without the account that their postinst adds.
	daemons = []struct {
		program, name, home string
		ownGroup            bool
	}{
		{"/usr/sbin/sshd", "sshd", "/run/sshd", false},
		{"/usr/bin/dbus-daemon", "messagebus", "/nonexistent", true},
		{"/usr/sbin/dockerd", "docker", "", true},
		{"/usr/sbin/cron", "crontab", "", true},
	}
)

type account struct {
	name     string
	uid, gid int
	home     string
}

// An accountFile is the text of /etc/passwd, /etc/group or /etc/shadow.
type accountFile string

func (f accountFile) has(column int, value string) bool {
	for line := range strings.Lines(string(f)) {
		if fields := strings.Split(line, ":"); len(fields) > column && fields[column] == value {
			return true
		}
	}
	return false
}

// add appends a line, unless its name is taken.
func (f *accountFile) add(name, rest string) {
	if f.has(0, name) {
		return
	}
	if *f != "" && !strings.HasSuffix(string(*f), "\n") {
		*f += "\n"
	}
	*f += accountFile(name + ":" + rest + "\n")
}

func (in *installation) addAccounts() error {
	passwd, group, shadow := accountFile(in.text("/etc/passwd")), accountFile(in.text("/etc/group")), accountFile(in.text("/etc/shadow"))
	addUser := func(a account) {
		shell := "/usr/sbin/nologin"
		if a.uid == 0 {
			if shell = "/bin/bash"; !in.has(shell) {
				shell = "/bin/sh"
			}
		}
		passwd.add(a.name, fmt.Sprintf("x:%d:%d:%s:%s:%s", a.uid, a.gid, a.name, a.home, shell))
		shadow.add(a.name, "*::0:99999:7:::")
	}
	if passwd == "" {
		for _, user := range fixedUsers {
			addUser(user)
		}
	}
	if group == "" {
		for _, g := range fixedGroups {
			group.add(g.name, fmt.Sprintf("x:%d:", g.id))
		}
	}
	for _, daemon := range daemons {
		if !in.has(daemon.program) || passwd.has(0, daemon.name) || group.has(0, daemon.name) {
			continue
		}
		id := firstSystemID
		for passwd.has(2, strconv.Itoa(id)) || group.has(2, strconv.Itoa(id)) {
			id++
		}
		user := account{daemon.name, id, noGroup, daemon.home}
		if daemon.ownGroup {
			group.add(daemon.name, fmt.Sprintf("x:%d:", id))
			user.gid = id
		}
		if daemon.home != "" {
			addUser(user)
		}
	}
	return errors.Join(
		in.rewrite("/etc/passwd", passwd, fstree.Node{Mode: 0o644}),
		in.rewrite("/etc/group", group, fstree.Node{Mode: 0o644}),
		in.rewrite("/etc/shadow", shadow, fstree.Node{Mode: 0o640, GID: shadowGroup}))
}

// rewrite keeps the mode and owner of a file that exists, and else takes node's.
func (in *installation) rewrite(name string, text accountFile, node fstree.Node) error {
	if string(text) == in.text(name) {
		return nil
	}
	if existing, err := in.Stat(name); err == nil {
		node = fstree.Node{Mode: existing.Mode, UID: existing.UID, GID: existing.GID}
	}
	node.Content = fstree.Bytes([]byte(text))
	return in.Put(name, &node)
}
