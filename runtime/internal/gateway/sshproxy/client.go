package sshproxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"
)

// Login is how the host logs in to a server. The guest is shown the errors, so
// they name none of the host's files.
type Login struct {
	// Address is the HOST:PORT to look up in KnownHosts.
	Address    string
	KnownHosts []string
	User       string
	// Key, if it is nil, leaves the signing to the agent at the socket Agent.
	Key   ssh.Signer
	Agent string
}

// HostKeyError is a server that did not prove who it is.
type HostKeyError struct{ Reason, Remedy string }

func (e *HostKeyError) Error() string { return e.Reason }

// Connect logs in over conn, which it closes on failure.
func (l Login) Connect(ctx context.Context, conn net.Conn) (_ *ssh.Client, err error) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	defer func() {
		if err != nil {
			conn.Close()
		}
	}()
	// The files are read each time, so that a mended entry needs no restart.
	verify, err := knownhosts.New(l.KnownHosts...)
	if err != nil {
		return nil, errors.New("the host cannot read its files of known hosts")
	}
	auth := ssh.PublicKeys(l.Key)
	if l.Key == nil {
		socket, err := new(net.Dialer).DialContext(ctx, "unix", l.Agent)
		if err != nil {
			return nil, errors.New("the host's SSH agent does not answer")
		}
		defer socket.Close()
		defer context.AfterFunc(ctx, func() { socket.Close() })()
		auth = ssh.PublicKeysCallback(agent.NewClient(socket).Signers)
	}
	client, channels, requests, err := ssh.NewClientConn(conn, l.Address, &ssh.ClientConfig{
		ClientVersion:     version,
		User:              l.User,
		Auth:              []ssh.AuthMethod{auth},
		HostKeyAlgorithms: l.hostKeyAlgorithms(verify),
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			return l.explain(verify(l.Address, &net.TCPAddr{}, key), key)
		},
	})
	if err != nil {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if strings.Contains(err.Error(), "unable to authenticate") {
			return nil, fmt.Errorf("the server accepts none of the host's keys for the user %.80q", l.User)
		}
		return nil, err
	}
	return ssh.NewClient(client, channels, requests), nil
}

func (l Login) explain(err error, key ssh.PublicKey) error {
	if err == nil {
		return nil
	}
	name, offered := knownhosts.Normalize(l.Address), key.Type()+" "+ssh.FingerprintSHA256(key)
	mismatch, isMismatch := errors.AsType[*knownhosts.KeyError](err)
	switch {
	case !isMismatch:
		return &HostKeyError{fmt.Sprintf("the host key of %s (%s) is revoked, or its certificate is not trusted", name, offered), "a trusted key in known_hosts"}
	case len(mismatch.Want) > 0:
		return &HostKeyError{
			fmt.Sprintf("the host key of %s has changed: it offers %s, which known_hosts does not have", name, offered),
			"the new key in known_hosts, once you have verified it",
		}
	}
	return &HostKeyError{
		fmt.Sprintf("the host key of %s (%s) is not in known_hosts", name, offered),
		"one ssh connection from the host itself, or --ssh-known-hosts FILE",
	}
}

// hostKeyAlgorithms puts first what the files can verify, as OpenSSH does. A
// server has several keys, and known_hosts often has only one of them.
func (l Login) hostKeyAlgorithms(verify ssh.HostKeyCallback) []string {
	var known []knownhosts.KnownKey
	if mismatch, ok := errors.AsType[*knownhosts.KeyError](verify(l.Address, &net.TCPAddr{}, noKey{})); ok {
		known = mismatch.Want
	}
	hasAuthority := slices.ContainsFunc(known, isAuthority)
	rank := func(algorithm string) int {
		isCertificate := strings.Contains(algorithm, "-cert-")
		if strings.HasPrefix(algorithm, "rsa-sha2-") {
			algorithm = ssh.KeyAlgoRSA
		}
		switch {
		case isCertificate && hasAuthority:
			return 0
		case isCertificate:
			return 3
		case slices.ContainsFunc(known, func(k knownhosts.KnownKey) bool { return k.Key.Type() == algorithm }):
			return 1
		}
		return 2
	}
	algorithms := ssh.SupportedAlgorithms().HostKeys
	slices.SortStableFunc(algorithms, func(a, b string) int { return rank(a) - rank(b) })
	return algorithms
}

// isAuthority looks at the line again, since the library does not pass on its marker.
func isAuthority(key knownhosts.KnownKey) bool {
	text, _ := os.ReadFile(key.Filename)
	lines := strings.Split(string(text), "\n")
	return key.Line <= len(lines) && strings.HasPrefix(strings.TrimSpace(lines[key.Line-1]), "@cert-authority")
}

// noKey matches no entry, so that checking it lists all that a host has.
type noKey struct{ ssh.PublicKey }

func (noKey) Type() string    { return "none" }
func (noKey) Marshal() []byte { return nil }
