package policyfile

import (
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/runtime/policy"
	"github.com/gondolin/gondolin/runtime/vfs"
	"github.com/gondolin/gondolin/runtime/vm"
)

func item(key string, i int) string { return fmt.Sprintf("%s[%d]", key, i) }

// check finds what is wrong with a file in our own format.
func (p *Policy) check() {
	if p.Version > formatVersion {
		p.doc.Faultf("version", "the policy has version %d, and this gondolin knows up to %d; upgrade gondolin", p.Version, formatVersion)
	}
	if p.Machine.Arch != "" {
		_, err := image.ParseArch(p.Machine.Arch)
		p.fault("machine.arch", err)
	}
	p.choose("machine.accel", &p.Machine.Accel, "auto", "kvm", "hvf", "tcg")
	p.choose("machine.rootfs-mode", &p.Machine.RootMode, "cow", "memory", "readonly")
	p.fault("machine.memory", vm.Config{Memory: int64(p.Machine.Memory)}.Validate())
	p.fault("machine.cpus", vm.Config{CPUs: p.Machine.CPUs}.Validate())
	p.fault("limits.pids", vm.Config{Limits: vm.Limits{Processes: p.Limits.Processes}}.Validate())
	p.fault("limits.memory", vm.Config{Limits: vm.Limits{Memory: int64(p.Limits.Memory)}}.Validate())
	p.fault("workdir", vm.Config{Dir: p.Workdir}.Validate())
	if p.Confine == nil && p.doc.Has("confine") { // The key alone asks for it too.
		p.Confine = &Confine{}
	}
	if c := p.Confine; c != nil {
		p.checkGuestPaths("confine.read-only", c.ReadOnly)
		p.checkGuestPaths("confine.read-write", c.ReadWrite)
		p.refuseEmpty("confine.read-only", len(c.ReadOnly)+len(c.ReadWrite), "every path")
		p.refuseEmpty("confine.read-write", len(c.ReadOnly)+len(c.ReadWrite), "every path")
		if isOff(c.Enabled) && len(c.ReadOnly)+len(c.ReadWrite) > 0 {
			p.doc.Faultf("confine.enabled", "the lists of paths would do nothing; remove them, or this key")
		} else if !isOff(c.Enabled) && p.User != "" && isRoot(p.User) {
			p.doc.Faultf("user", "root cannot be confined; name another user, or remove confine")
		}
	}
	for i := range p.Mounts {
		p.checkMount(item("mounts", i), &p.Mounts[i])
		if guest := path.Clean(p.Mounts[i].Guest); slices.ContainsFunc(p.Mounts[:i], func(m Mount) bool { return path.Clean(m.Guest) == guest }) {
			p.doc.Faultf(item("mounts", i)+".guest", "there are two mounts at %s; keep one", guest)
		}
	}
	p.checkNetwork()
	for name, secret := range p.Secrets {
		key := "secrets." + name
		if len(slices.DeleteFunc([]string{secret.Env, secret.File, secret.Command}, func(s string) bool { return s == "" })) > 1 {
			p.doc.Faultf(key, "give only one of env, file and command")
		}
		p.checkSecret(key, name, secret)
	}
}

func (p *Policy) fault(key string, err error) {
	if err != nil {
		p.doc.Faultf(key, "%s", strings.ReplaceAll(err.Error(), "\n", "; "))
	}
}

func isRoot(user string) bool {
	name, _, _ := strings.Cut(strings.TrimSpace(user), ":")
	return name == "root" || strings.Trim(name, "0") == ""
}

func (p *Policy) checkGuestPaths(key string, paths []string) {
	for i, name := range paths {
		if !path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
			p.doc.Faultf(item(key, i), "%q must be an absolute path in the guest, without ..", name)
		}
	}
}

func (p *Policy) checkMount(key string, m *Mount) {
	p.choose(key+".mode", &m.Mode, "rw", "ro", "cow", "memory")
	if !path.IsAbs(m.Guest) {
		p.doc.Faultf(key+".guest", "give an absolute path in the guest, as in /workspace")
	}
	switch inMemory := m.Mode == "memory"; {
	case inMemory && (m.Host != "" || len(m.Hide)+len(m.Shadow)+len(m.Protect) > 0):
		p.doc.Faultf(key, "a mount in memory takes only guest and size")
	case !inMemory && m.Host == "":
		p.doc.Faultf(key+".host", "name the host's folder or file, or set mode: memory")
	case !inMemory && m.Size != 0:
		p.doc.Faultf(key+".size", "only a mount in mode memory has a size")
	}
	for name, patterns := range map[string][]string{"hide": m.Hide, "shadow": m.Shadow, "protect": m.Protect} {
		_, err := vfs.Hide(vfs.Memory(1), patterns...)
		p.fault(key+"."+name, err)
	}
}

func (p *Policy) checkNetwork() {
	n := &p.Network
	p.choose("network.dns", &n.DNS, "synthetic", "trusted", "open")
	p.checkHosts("network.allow", n.Allow)
	p.checkHosts("network.block", n.Block)
	p.checkHosts("network.allow-internal", n.AllowInternal)
	for guest, upstream := range n.TCP {
		p.checkPart("network.tcp."+guest, policy.Network{TCP: []policy.TCPMap{{Guest: guest, Upstream: upstream}}})
	}
	for name, address := range n.Hosts {
		if _, err := netip.ParseAddr(address); err != nil {
			p.doc.Faultf("network.hosts."+name, "%q is not an IP address", address)
		}
	}
	for i, rule := range n.Rules {
		key := item("network.rules", i)
		p.refuseEmpty(key+".allow", len(rule.Allow), "every request")
		p.refuseEmpty(key+".programs", len(rule.Programs), "every program")
		p.refuseEmpty(key+".addresses", len(rule.Addresses), "every public address")
		for i, request := range rule.Allow {
			p.refuseEmpty(item(key+".allow", i)+".methods", len(request.Methods), "every method")
		}
		p.checkRule(key, key+".addresses", rule)
		if len(rule.Programs) > 0 && p.User != "" && isRoot(p.User) {
			p.doc.Faultf(key+".programs", "root can pose as any program; name another user")
		}
	}
	if isOff(n.Enabled) && len(n.Allow)+len(n.AllowInternal)+len(n.Rules)+len(n.TCP)+len(p.Secrets) > 0 {
		p.doc.Faultf("network.enabled", "without a network no host can be allowed and no secret used; remove those, or this key")
	}
}

// refuseEmpty keeps a list that reads as "nothing" from meaning "everything".
func (p *Policy) refuseEmpty(key string, length int, without string) {
	if length == 0 && p.doc.Has(key) {
		p.doc.Faultf(key, "the list is empty; fill it in, or remove the key to allow %s", without)
	}
}

func (p *Policy) checkHosts(key string, patterns []string) {
	for i, pattern := range patterns {
		p.checkPart(item(key, i), policy.Network{Allow: []string{pattern}})
	}
}

func (p *Policy) checkRule(key, addressesKey string, rule Rule) {
	for i, text := range rule.Addresses {
		_, err := parseRange(text)
		p.fault(item(addressesKey, i), err)
	}
	p.checkPart(key, policy.Network{Rules: []policy.Rule{rule.compiled()}})
}

func (p *Policy) checkSecret(key, name string, secret Secret) {
	compiled := secret.compiled(name)
	compiled.Value = "unknown"
	p.checkPart(key, policy.Network{Secrets: []policy.Secret{compiled}})
}

// checkPart lets the runtime judge one piece of the network, so that its faults get a line.
func (p *Policy) checkPart(key string, part policy.Network) {
	_, err := policy.Compile(part)
	p.fault(key, err)
}

func parseRange(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(strings.TrimSpace(text)); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err != nil {
		return prefix, fmt.Errorf("%q is neither an address nor a range such as 10.0.0.0/8", text)
	}
	return prefix.Masked(), nil
}
