package gateway

import (
	"cmp"
	"net"
	"net/netip"

	"github.com/gondolin/gondolin/runtime/network"
	"github.com/gondolin/gondolin/runtime/policy"
)

var loopbackAddresses = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// withDefaults takes valid options, and also spells their names canonically.
func withDefaults(o network.Options) network.Options {
	hosts := map[string][]netip.Addr{}
	for name, addresses := range o.Hosts {
		host, _, _ := policy.SplitHost(name)
		hosts[host] = append(hosts[host], addresses...)
	}
	if hosts[policy.HostLoopback] == nil {
		hosts[policy.HostLoopback] = loopbackAddresses
	}
	o.Hosts, o.DNS = hosts, cmp.Or(o.DNS, network.SyntheticDNS)
	if o.Resolver == nil {
		o.Resolver = net.DefaultResolver
	}
	if o.Dialer == nil {
		o.Dialer = &net.Dialer{}
	}
	return o
}
