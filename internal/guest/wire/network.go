package wire

import "net/netip"

// Every guest's link is the same, so that saved memory fits any gateway.
const (
	// MTU is as large as an IPv4 packet and QEMU's frame buffer both allow. A
	// guest's cost is mostly for each packet, not for each byte.
	MTU = 65520
	// Hostname is the guest's name, which its gateway resolves to its address.
	Hostname = "gondolin"
)

// Files that [SetNetwork] puts in the guest. They are in memory.
const (
	AuthorityPath = "/etc/gondolin/mitm/ca.crt"
	// RootsPath holds every root that a program in the guest needs.
	RootsPath      = "/etc/gondolin/mitm/roots.crt"
	AptConfigPath  = "/etc/gondolin/mitm/apt.conf"
	WgetConfigPath = "/etc/gondolin/mitm/wgetrc"
	// GitCredentialHelper is the command that answers git with placeholders.
	GitCredentialHelper = "/run/gondolin/agent git-credential"
)

// The two ends of the link.
var (
	GuestMAC       = [6]byte{2, 0, 0, 0, 0, 1}
	GatewayMAC     = [6]byte{2, 0, 0, 0, 0, 2}
	GuestAddress   = netip.AddrFrom4([4]byte{192, 168, 127, 3})
	GatewayAddress = netip.AddrFrom4([4]byte{192, 168, 127, 1})
)

const (
	// SetNetwork brings the link up and installs what programs need to use it.
	// It is called after [Start], and again whenever its request would differ.
	SetNetwork Method[NetworkRequest, NetworkReply] = "network"
	// Programs returns the executables of the process that holds a connection
	// and of its ancestors, nearest first.
	Programs Method[Connection, []string] = "network.programs"
)

// MaxPrograms bounds the reply of [Programs].
const MaxPrograms = 64

// NetworkRequest is the request of [SetNetwork].
type NetworkRequest struct {
	// Down takes the link down instead, and installs nothing.
	Down bool `cbor:"down,omitempty"`
	// Resumed asks for the connections that an earlier gateway has left behind.
	Resumed bool `cbor:"resumed,omitempty"`
	// Authority is the certificate, in PEM, that signs what the gateway presents.
	Authority []byte `cbor:"authority,omitempty"`
	// KeepRoots says that some TLS may pass the gateway untouched, so that the
	// image's own roots are needed as well.
	KeepRoots bool `cbor:"keepRoots,omitempty"`
	// Credentials are what git's helper answers with.
	Credentials []Credential `cbor:"credentials,omitempty"`
}

// Credential is a secret's placeholder for one host pattern.
type Credential struct {
	// Host may hold wildcards. Port is 0 for any.
	Host        string `cbor:"host"`
	Port        uint16 `cbor:"port,omitempty"`
	Placeholder string `cbor:"placeholder"`
}

// NetworkReply is the reply of [SetNetwork].
type NetworkReply struct {
	// Open lists the connections of a resumed guest.
	Open []Connection `cbor:"open,omitempty"`
}

// Connection is a TCP connection from [GuestAddress].
type Connection struct {
	GuestPort  uint16  `cbor:"guestPort"`
	RemoteIP   [4]byte `cbor:"remoteIP"`
	RemotePort uint16  `cbor:"remotePort"`
}

// Remote returns the address that the guest connected to.
func (c Connection) Remote() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4(c.RemoteIP), c.RemotePort)
}
