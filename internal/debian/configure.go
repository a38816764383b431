package debian

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/build/fstree"
)

// What maintainer scripts would make. Nothing that is there already is replaced.
var (
	standardDirs = []string{
		"/dev", "/proc", "/sys", "/run", "/home", "/media", "/mnt", "/opt", "/srv", "/var/lib/dpkg/updates", "/var/lib/dpkg/alternatives",
		"/usr/local/bin", "/usr/local/etc", "/usr/local/include", "/usr/local/lib", "/usr/local/sbin", "/usr/local/share",
		// This and resolv.conf are mount points, which a sandbox would else make at every start.
		"/etc/gondolin/mitm",
	}
	standardFiles = map[string]string{
		"/etc/hosts":         "127.0.0.1\tlocalhost\n127.0.1.1\tgondolin\n::1\tlocalhost ip6-localhost ip6-loopback\n",
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\nnetworks: files\nprotocols: files\nservices: files\n",
		"/etc/resolv.conf":   "",
		"/etc/shells":        "/bin/sh\n/bin/dash\n/bin/bash\n/usr/bin/bash\n",
	}
	// standardLinks are made where their target exists.
	standardLinks = map[string]string{
		"/bin/sh":        "dash",
		"/usr/bin/awk":   "mawk",
		"/usr/bin/which": "which.debianutils",
		"/etc/localtime": "/usr/share/zoneinfo/Etc/UTC",
	}
	// templates maps a configuration file to the default that its package ships.
	templates = map[string]string{
		"/etc/profile":         "/usr/share/base-files/profile",
		"/root/.profile":       "/usr/share/base-files/dot.profile",
		"/root/.bashrc":        "/usr/share/base-files/dot.bashrc",
		"/etc/ssh/sshd_config": "/usr/share/openssh/sshd_config",
	}
	// pamDefaults stand in for pam-auth-update; su, sudo and sshd include them.
	pamDefaults = map[string]string{
		"common-auth": "auth", "common-account": "account", "common-password": "password",
		"common-session": "session", "common-session-noninteractive": "session",
	}
)

func (in *installation) configure() error {
	var errs []error
	write := func(name, text string) {
		if !in.has(name) {
			errs = append(errs, in.WriteFile(name, []byte(text), 0o644))
		}
	}
	errs = append(errs, in.linkAlternatives(), in.linkRuntimeDirs(), in.addAccounts(), in.bundleCertificates())
	for _, dir := range standardDirs {
		errs = append(errs, in.Mkdir(dir, 0o755))
	}
	for name, text := range standardFiles {
		write(name, text)
	}
	for name, template := range templates {
		if in.has(template) {
			write(name, in.text(template))
		}
	}
	if in.has("/etc/pam.d/other") {
		for name, kind := range pamDefaults {
			write("/etc/pam.d/"+name, kind+" required pam_unix.so\n")
		}
	}
	for link, target := range standardLinks {
		if !in.has(link) && (path.IsAbs(target) && in.has(target) || in.has(path.Join(path.Dir(link), target))) {
			errs = append(errs, in.Symlink(target, link))
		}
	}
	if in.has("/usr/sbin/sshd") {
		errs = append(errs, in.Mkdir("/run/sshd", 0o755))
	}
	return errors.Join(errs...)
}

// linkRuntimeDirs replaces the empty directories that base-files ships.
func (in *installation) linkRuntimeDirs() error {
	err := in.Mkdir("/run/lock", 0o777|fs.ModeSticky)
	for link, target := range map[string]string{"/var/run": "/run", "/var/lock": "/run/lock", "/etc/mtab": "/proc/self/mounts"} {
		if node, _ := in.Lookup(link); node == nil || in.unpacked[node] && node.IsDir() && len(in.list(link)) == 0 {
			err = errors.Join(err, in.Symlink(target, link))
		}
	}
	return err
}

// linkAlternatives lets the highest priority win among the new packages. A name
// that the base has settled stays.
func (in *installation) linkAlternatives() (err error) {
	slices.SortStableFunc(in.alternatives, func(a, b alternative) int { return cmp.Compare(b.priority, a.priority) })
	for _, offer := range in.alternatives {
		if main := offer.links[0]; in.has(main.link) || !in.has(main.target) {
			continue
		}
		for _, l := range offer.links {
			if choice := "/etc/alternatives/" + l.name; !in.has(l.link) && in.has(l.target) {
				err = errors.Join(err, in.Symlink(l.target, choice), in.Symlink(choice, l.link))
			}
		}
	}
	return err
}

// bundleCertificates does the work of update-ca-certificates, if there are new ones.
func (in *installation) bundleCertificates() error {
	const shipped, local = "/usr/share/ca-certificates/", "/usr/local/share/ca-certificates/"
	certificates, changed := map[string]string{}, false
	_ = in.Walk(func(name string, node *fstree.Node) error { // Only this function could fail.
		switch {
		case node.IsDir() && !strings.HasPrefix(shipped, name) && !strings.HasPrefix(local, name) && !strings.Contains(name, "/ca-certificates/"):
			return fs.SkipDir
		case strings.HasSuffix(name, ".crt") && (strings.HasPrefix(name, shipped) || strings.HasPrefix(name, local)):
			certificates[name], changed = strings.TrimSpace(in.text(name))+"\n", changed || in.unpacked[node]
		}
		return nil
	})
	if !changed {
		return nil
	}
	previous := strings.Fields(in.text("/etc/ca-certificates.conf"))
	var bundle, list strings.Builder
	var err error
	for _, name := range slices.Sorted(maps.Keys(certificates)) {
		if entry, isShipped := strings.CutPrefix(name, shipped); slices.Contains(previous, "!"+entry) {
			list.WriteString("!" + entry + "\n")
			continue
		} else if isShipped {
			list.WriteString(entry + "\n")
		}
		bundle.WriteString(certificates[name])
		err = errors.Join(err, in.Symlink(name, "/etc/ssl/certs/"+strings.TrimSuffix(path.Base(name), ".crt")+".pem"))
	}
	return errors.Join(err,
		in.WriteFile("/etc/ssl/certs/ca-certificates.crt", []byte(bundle.String()), 0o644),
		in.WriteFile("/etc/ca-certificates.conf", []byte(list.String()), 0o644))
}
