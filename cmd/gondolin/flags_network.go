package main

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/internal/suggest"
	"github.com/gondolin/gondolin/runtime/network"
	"github.com/gondolin/gondolin/runtime/policy"
)

// networkFlags say what the guest may reach, and how the host carries it.
type networkFlags struct {
	upstreamFlags
	allow, block               hostList
	tcpMaps, dnsServers        []string
	inQuery, plainHTTP, shapes []string
	dns, hostMapping           string
	none, noWebSockets         bool
}

func init() {
	registerFlags(stageFlags, func() flagGroup { return &networkFlags{} })
	rememberAs["upstream-ca"] = absolutePath
	rememberAs["host-secret"] = func(text string) string {
		scope, _, _ := strings.Cut(text, "=")
		return scope
	}
}

func (*networkFlags) section() string { return sectionNetwork }

func (f *networkFlags) define(flags *pflag.FlagSet) {
	f.register(flags)
	flags.Var(&f.allow, "allow-host", "allow only these hosts, such as api.github.com or '*.npmjs.org:443' (default: every public host)")
	flags.Var(&f.block, "block-host", "refuse a host or an address range, whatever allows it")
	flags.BoolVar(&f.none, "no-network", false, "give the guest no link at all")
	flags.BoolVar(&f.noWebSockets, "disable-websockets", false, "refuse WebSocket upgrades")
	flags.StringArrayVar(&f.tcpMaps, "tcp-map", nil, "carry connections without looking at them; the `MAP` is GUEST_HOST[:PORT]=HOST:PORT")
	flags.StringVar(&f.dns, "dns", "", "the `MODE` of DNS: synthetic (default; none leaves the host), trusted or open")
	flags.StringArrayVar(&f.dnsServers, "dns-trusted-server", nil, "a DNS server for --dns trusted, as `IP[:PORT]` (default: the host's)")
	flags.StringVar(&f.hostMapping, "dns-synthetic-host-mapping", "", "single or per-host; in either `MODE` each name gets an address of its own")
	flags.StringArrayVar(&f.inQuery, "secret-in-query", nil, "also put the secret `NAME` into a URL's query")
	flags.StringArrayVar(&f.plainHTTP, "secret-plain-http", nil, "also send the secret `NAME` without TLS")
	flags.StringArrayVar(&f.shapes, "secret-placeholder", nil, "shape a placeholder, as `NAME=SHAPE`: ? is a random letter or digit, # a hexadecimal one")
}

func (f *networkFlags) configure(_ context.Context, _ *app, l *launch) error {
	config := &l.config
	if config.NoNetwork = config.NoNetwork || f.none; !config.NoNetwork && !l.closed && len(f.allow) == 0 {
		config.Network.Allow = append(config.Network.Allow, "*")
	}
	if err := f.addRules(&config.Network); err != nil {
		return err
	}
	if f.none && len(f.allow)+len(f.internal)+len(f.hostSecrets)+len(f.tcpMaps) > 0 {
		return usageErrorf("--no-network leaves nothing for --allow-host, --allow-internal-host, --host-secret or --tcp-map to do; leave out one or the other")
	} else if f.none {
		config.Network = policy.Network{DisableWebSockets: config.Network.DisableWebSockets} // Ingress heeds it too.
	}
	return f.addOptions(&config.Gateway)
}

func (f *networkFlags) addRules(rules *policy.Network) error {
	secrets, err := f.secrets()
	if err != nil {
		return err
	}
	rules.Secrets = append(rules.Secrets, secrets...)
	rules.Allow = append(rules.Allow, f.allow...)
	rules.Block = append(rules.Block, f.block...)
	rules.AllowInternal = append(rules.AllowInternal, f.internal...)
	rules.DisableWebSockets = rules.DisableWebSockets || f.noWebSockets
	for _, text := range f.tcpMaps {
		guest, upstream, found := strings.Cut(text, "=")
		if !found {
			return usageErrorf("--tcp-map %q: give GUEST_HOST[:PORT]=HOST:PORT, as in db.internal=127.0.0.1:5432", text)
		}
		rules.TCP = append(rules.TCP, policy.TCPMap{Guest: guest, Upstream: strings.TrimSpace(upstream)})
	}
	if err := f.adjustSecrets(rules.Secrets); err != nil {
		return err
	}
	if _, err := policy.Compile(*rules); err != nil {
		return usageErrorf("%w", err)
	}
	return nil
}

func (f *networkFlags) adjustSecrets(secrets []policy.Secret) error {
	names := make([]string, len(secrets))
	for i, secret := range secrets {
		names[i] = secret.Name
	}
	for _, option := range []struct {
		flag  string
		uses  []string
		apply func(secret *policy.Secret, value string)
	}{
		{"secret-in-query", f.inQuery, func(s *policy.Secret, _ string) { s.InQuery = true }},
		{"secret-plain-http", f.plainHTTP, func(s *policy.Secret, _ string) { s.PlainHTTP = true }},
		{"secret-placeholder", f.shapes, func(s *policy.Secret, shape string) { s.Placeholder = shape }},
	} {
		for _, use := range option.uses {
			name, value, _ := strings.Cut(use, "=")
			i := slices.Index(names, name)
			switch wantsValue := option.flag == "secret-placeholder"; {
			case i < 0:
				return usageErrorf("--%s: no --host-secret is named %q%s", option.flag, name, suggest.Hint(name, names))
			case wantsValue && value == "":
				return usageErrorf("--%s takes NAME=SHAPE, as in %s='ghp_????????????????'", option.flag, name)
			case !wantsValue && value != "":
				return usageErrorf("--%s takes only a secret's name", option.flag)
			}
			option.apply(&secrets[i], value)
		}
	}
	return nil
}

func (f *networkFlags) addOptions(options *network.Options) error {
	added, err := f.options()
	if err != nil {
		return err
	}
	if options.Hosts == nil {
		options.Hosts = map[string][]netip.Addr{}
	}
	maps.Copy(options.Hosts, added.Hosts)
	options.ExtraRoots, options.Proxy = append(options.ExtraRoots, added.ExtraRoots...), added.Proxy
	options.DNS = cmp.Or(network.DNSMode(strings.ToLower(f.dns)), options.DNS)
	for _, text := range f.dnsServers {
		server, err := netip.ParseAddrPort(text)
		if address, notAlone := netip.ParseAddr(text); notAlone == nil {
			server = netip.AddrPortFrom(address, 53)
		} else if err != nil {
			return usageErrorf("--dns-trusted-server %q: give an address, with a port if it is not 53", text)
		}
		options.DNSServers = append(options.DNSServers, server)
	}
	if !slices.Contains([]string{"", "single", "per-host"}, strings.ToLower(f.hostMapping)) {
		return usageErrorf("--dns-synthetic-host-mapping %q: choose single or per-host", f.hostMapping)
	}
	if err := options.Validate(); err != nil {
		return usageErrorf("%w", err)
	}
	return nil
}
