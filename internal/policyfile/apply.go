package policyfile

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/runtime/policy"
	"github.com/gondolin/gondolin/runtime/vm"
)

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// Apply sets what the policy says of the machine, the user, limits and mounts. See
// also [Policy.OpenNetwork] and [Policy.Flags].
func (p *Policy) Apply(config *vm.Config, lookUpEnv func(string) (string, bool)) {
	config.Image = p.Image
	if p.imageIsPath() {
		config.Image = p.hostPath(p.Image)
	}
	m := p.Machine
	config.Memory, config.CPUs, config.Accel = int64(m.Memory), m.CPUs, vm.Accel(m.Accel)
	config.RootSize, config.RootMode = int64(m.RootSize), image.DiskMode(m.RootMode)
	config.User, config.Dir, config.NoNetwork = p.User, p.Workdir, isOff(p.Network.Enabled)
	for _, name := range sortedKeys(p.Env) {
		config.Env = append(config.Env, name+"="+p.Env[name])
	}
	for _, name := range p.PassEnv {
		if value, set := lookUpEnv(name); set {
			config.Env = append(config.Env, name+"="+value)
		}
	}
	l := p.Limits
	config.Limits = vm.Limits{Time: time.Duration(l.Timeout), CPUTime: time.Duration(l.CPUTime), Processes: l.Processes, Memory: int64(l.Memory), Output: int64(l.Output)}
	for _, mount := range p.Mounts {
		share := vm.Share{Host: p.hostPath(mount.Host), Guest: mount.Guest, Size: int64(mount.Size), Hide: mount.Hide, Shadow: mount.Shadow, Protect: mount.Protect}
		if mount.Mode != "memory" {
			share.Mode = vm.ShareMode(mount.Mode)
		}
		config.Shares = append(config.Shares, share)
	}
}

// imageIsPath goes by the spelling alone, since a guest may be able to make a file
// that has a tag's name.
func (p *Policy) imageIsPath() bool {
	return strings.IndexAny(p.Image, "./~") == 0 || slices.Contains([]string{".yaml", ".yml", ".json", ".jsonc"}, strings.ToLower(filepath.Ext(p.Image)))
}

// Confinement returns what the policy asks for, given the user that is finally named.
func (p *Policy) Confinement(user string) *vm.Confinement {
	switch c := p.Confine; {
	case c == nil && isRoot(user), c != nil && isOff(c.Enabled):
		return nil
	case c == nil:
		return &vm.Confinement{}
	default:
		return &vm.Confinement{ReadOnly: c.ReadOnly, ReadWrite: c.ReadWrite, Workdir: c.Workdir, BestEffort: c.BestEffort}
	}
}

// SecretFiles returns what must stay out of the guest's sight. That includes the
// files that a secret's command names, since the host runs or reads those.
func (p *Policy) SecretFiles() (paths []string) {
	for _, secret := range p.Secrets {
		if secret.value != "" {
			paths = append(paths, p.Path)
		} else if secret.File != "" {
			paths = append(paths, p.hostPath(secret.File))
		}
		for _, word := range strings.Fields(secret.Command) {
			path := p.hostPath(strings.Trim(word, `"'<;`))
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// rules returns the network's rules, without secrets.
func (p *Policy) rules() policy.Network {
	n := p.Network
	rules := policy.Network{
		Allow: slices.Clone(n.Allow), Block: slices.Clone(n.Block), AllowInternal: slices.Clone(n.AllowInternal),
		DisableWebSockets: isOff(n.WebSockets),
	}
	for _, rule := range n.Rules {
		rules.Rules = append(rules.Rules, rule.compiled())
	}
	for _, guest := range sortedKeys(n.TCP) {
		rules.TCP = append(rules.TCP, policy.TCPMap{Guest: guest, Upstream: n.TCP[guest]})
	}
	return rules
}

// OpenNetwork returns the part of the policy that can change while a sandbox
// runs. It reads the secrets, which may run their commands.
func (p *Policy) OpenNetwork(ctx context.Context, getenv func(string) string) (rules policy.Network, err error) {
	rules = p.rules()
	for _, name := range sortedKeys(p.Secrets) {
		secret, fault := p.openSecret(ctx, name, getenv)
		rules.Secrets, err = append(rules.Secrets, secret), errors.Join(err, fault)
	}
	return rules, err
}

func (r Rule) compiled() policy.Rule {
	rule := policy.Rule{
		Name: r.Name, Hosts: r.Hosts, ShallowWildcards: r.shallowWildcards, Programs: r.Programs,
		Allow: patterns(r.Allow), Deny: patterns(r.Deny),
		AuditOnly: r.AuditOnly, AllowEncodedSlash: r.AllowEncodedSlash, AllowPrivate: r.AllowPrivate,
	}
	for _, text := range r.Addresses {
		if prefix, err := parseRange(text); err == nil { // Load has reported the others.
			rule.Addresses = append(rule.Addresses, prefix)
		}
	}
	return rule
}

func patterns(requests []Request) (compiled []policy.RequestPattern) {
	for _, request := range requests {
		pattern := policy.RequestPattern{Path: request.Path, Query: request.Query}
		for _, method := range request.Methods {
			pattern.Methods = append(pattern.Methods, strings.ToUpper(strings.TrimSpace(method)))
		}
		compiled = append(compiled, pattern)
	}
	return compiled
}

// Flag is a part of a policy that means exactly what a sandbox flag does.
type Flag struct{ Name, Value string }

// Flags returns the rest of the policy. An empty value is the flag given alone.
func (p *Policy) Flags() (flags []Flag) {
	add := func(name string, convert func(string) string, values ...string) {
		for _, value := range values {
			if value != "" {
				flags = append(flags, Flag{name, convert(value)})
			}
		}
	}
	for _, name := range sortedKeys(p.Network.Hosts) {
		flags = append(flags, Flag{"add-host", name + "=" + p.Network.Hosts[name]})
	}
	add("dns", strings.TrimSpace, p.Network.DNS)
	add("dns-trusted-server", strings.TrimSpace, p.Network.DNSServers...)
	add("upstream-ca", p.hostPath, p.Network.UpstreamCA...)
	add("ssh-allow-host", strings.TrimSpace, p.SSH.Allow...)
	add("ssh-allow-repo", strings.TrimSpace, p.SSH.Repositories...)
	add("ssh-known-hosts", p.hostPath, p.SSH.KnownHosts...)
	for _, target := range sortedKeys(p.SSH.Keys) {
		flags = append(flags, Flag{"ssh-credential", target + "=" + p.hostPath(p.SSH.Keys[target])})
	}
	if p.SSH.Agent {
		flags = append(flags, Flag{Name: "ssh-agent"})
	}
	add("listen", strings.TrimSpace, p.Inbound.Listen)
	add("publish", strings.TrimSpace, p.Inbound.Publish...)
	if p.Inbound.SSH {
		flags = append(flags, Flag{Name: "ssh"})
	}
	add("audit", p.hostPath, p.Audit)
	add("arch", strings.TrimSpace, p.Machine.Arch)
	if p.IdleTimeout != 0 {
		flags = append(flags, Flag{"idle-timeout", p.IdleTimeout.String()})
	}
	if p.ProtectGit != nil {
		flags = append(flags, Flag{"protect-git", strconv.FormatBool(*p.ProtectGit)})
	}
	return flags
}

// Fixed returns the part of the policy that a running sandbox cannot take on.
func (p *Policy) Fixed() File {
	fixed, n := p.File, p.Network
	fixed.Secrets = nil
	fixed.Network = Network{Enabled: n.Enabled, Hosts: n.Hosts, DNS: n.DNS, DNSServers: n.DNSServers, UpstreamCA: n.UpstreamCA}
	return fixed
}
