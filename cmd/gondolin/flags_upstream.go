package main

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/net/http/httpproxy"

	"github.com/gondolin/gondolin/runtime/network"
	"github.com/gondolin/gondolin/runtime/policy"
)

// upstreamFlags are the network flags that sandboxes and build steps share.
type upstreamFlags struct {
	internal                    hostList
	hostSecrets, roots, aliases []string
}

// hostList is a flag that can be repeated, or given several hosts between commas.
// An empty one is kept, and refused later: an unset shell variable must not pass
// for a command line that restricts nothing.
type hostList []string

func (l *hostList) Type() string   { return "pattern" }
func (l *hostList) String() string { return strings.Join(*l, ",") }
func (l *hostList) Set(text string) error {
	*l = append(*l, strings.Split(text, ",")...)
	return nil
}

func (f *upstreamFlags) register(flags *pflag.FlagSet) {
	flags.Var(&f.internal, "allow-internal-host", "allow a host even at a loopback or private address")
	flags.StringArrayVar(&f.aliases, "add-host", nil, "resolve a name to an address on the host, as `NAME=IP`; allows nothing")
	flags.StringArrayVar(&f.hostSecrets, "host-secret", nil,
		"give the guest a placeholder for the host's $NAME, which only HOST receives: `NAME@HOST`[,HOST...][=VALUE]")
	flags.StringArrayVar(&f.roots, "upstream-ca", nil, "trust the certificates in this `FILE` for servers and proxies, beside the host's")
}

// secrets never quotes a flag in an error, since any part of a malformed one may be a value.
func (f *upstreamFlags) secrets() ([]policy.Secret, error) {
	var secrets []policy.Secret
	for _, text := range f.hostSecrets {
		scope, value, given := strings.Cut(text, "=")
		name, hosts, found := strings.Cut(scope, "@")
		if !found {
			return nil, usageErrorf("--host-secret takes NAME@HOST[,HOST…], with the value in the variable NAME or after a final =")
		}
		secret := policy.Secret{Name: name, Hosts: strings.Split(hosts, ","), Value: "unknown"}
		if _, err := policy.Compile(policy.Network{Secrets: []policy.Secret{secret}}); err != nil {
			return nil, usageErrorf("--host-secret: %s", strings.TrimPrefix(err.Error(), "secret 1: "))
		}
		if !given {
			value = os.Getenv(name)
		}
		// A value that was read from a file often keeps its line end.
		if secret.Value = strings.TrimRight(value, "\r\n"); secret.Value == "" {
			return nil, usageErrorf("--host-secret %s has no value; export %s first, or add =VALUE", name, name)
		}
		if i := slices.IndexFunc(secrets, func(s policy.Secret) bool { return s.Name == name && s.Value == secret.Value }); i >= 0 {
			secrets[i].Hosts = append(secrets[i].Hosts, secret.Hosts...)
		} else {
			secrets = append(secrets, secret)
		}
	}
	return secrets, nil
}

// options also follows the host's HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
func (f *upstreamFlags) options() (network.Options, error) {
	options := network.Options{Hosts: map[string][]netip.Addr{}, Proxy: httpproxy.FromEnvironment().ProxyFunc()}
	for _, text := range f.aliases {
		name, addressText, found := strings.Cut(text, "=")
		if !found {
			name, addressText, _ = strings.Cut(text, ":") // Docker's spelling.
		}
		address, err := netip.ParseAddr(strings.Trim(addressText, "[]"))
		if err != nil {
			return options, usageErrorf("--add-host %q: give NAME=IP, as in api.test=127.0.0.1", text)
		}
		options.Hosts[name] = append(options.Hosts[name], address)
	}
	for _, path := range f.roots {
		roots, err := readCertificates(path)
		if err != nil {
			return options, usageErrorf("--upstream-ca %s: %w", path, err)
		}
		options.ExtraRoots = append(options.ExtraRoots, roots...)
	}
	if err := options.Validate(); err != nil {
		return options, usageErrorf("%w", err)
	}
	return options, nil
}

func readCertificates(path string) (certificates []*x509.Certificate, _ error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if der, err := x509.ParseCertificates(data); err == nil && len(der) > 0 {
		return der, nil
	}
	for block, rest := pem.Decode([]byte(strings.TrimPrefix(string(data), "\ufeff"))); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d: %w", len(certificates)+1, err)
		}
		certificates = append(certificates, certificate)
	}
	if len(certificates) == 0 {
		return nil, errors.New("it holds no certificate; give the CA's certificate in PEM or DER, not its key")
	}
	return certificates, nil
}
