package sshd

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"
)

const (
	// alias is the server's name in the client's configuration.
	alias      = "gondolin"
	keysPrefix = "gondolin-ssh-"
)

// Keys are made for one server and end with it. The client's files are in a
// folder that only this user can read.
type Keys struct {
	host   ssh.Signer
	client ssh.PublicKey
	dir    string
	// Command and ConfigFile are two ways to give OpenSSH the same settings.
	Command    []string
	ConfigFile string
}

// NewKeys prepares a client for user at address, in a new folder in parent, or
// among the temporary files if that is empty. The caller calls Remove.
func NewKeys(parent, user string, address netip.AddrPort) (*Keys, error) {
	_, hostKey, _ := ed25519.GenerateKey(nil) // The system's generator cannot fail.
	clientPublic, clientKey, _ := ed25519.GenerateKey(nil)
	host, hostErr := ssh.NewSignerFromKey(hostKey)
	client, clientErr := ssh.NewPublicKey(clientPublic)
	private, err := ssh.MarshalPrivateKey(clientKey, "")
	if err = errors.Join(err, hostErr, clientErr); err != nil {
		return nil, err
	}
	if strings.ContainsAny(parent, "%$\"\\\n") {
		parent = "" // OpenSSH would expand these.
	}
	dir, err := os.MkdirTemp(parent, keysPrefix)
	if err != nil {
		return nil, err
	}
	k := &Keys{host: host, client: client, dir: dir, ConfigFile: filepath.Join(dir, "config")}
	keyFile, hostsFile, port := filepath.Join(dir, "key"), filepath.Join(dir, "known_hosts"), strconv.Itoa(int(address.Port()))

	// The user's own configuration could add forwardings, so the command reads none.
	k.Command = []string{"ssh", "-F", "none", "-p", port, "-i", keyFile}
	config := fmt.Sprintf("Host %s\n\tHostName %s\n\tPort %s\n\tUser %s\n\tIdentityFile %s\n", alias, address.Addr(), port, user, configWord(keyFile))
	for _, option := range []string{"IdentitiesOnly=yes", "StrictHostKeyChecking=yes", "UserKnownHostsFile=" + configWord(hostsFile)} {
		k.Command, config = append(k.Command, "-o", option), config+"\t"+option+"\n"
	}
	k.Command = append(k.Command, user+"@"+address.Addr().String())

	// The file is for this server alone, so it can pin the key under every name.
	if err := errors.Join(
		os.WriteFile(keyFile, pem.EncodeToMemory(private), 0o600),
		os.WriteFile(hostsFile, append([]byte("* "), ssh.MarshalAuthorizedKey(host.PublicKey())...), 0o600),
		os.WriteFile(k.ConfigFile, []byte(config), 0o600),
	); err != nil {
		k.Remove()
		return nil, err
	}
	return k, nil
}

func configWord(path string) string {
	if strings.ContainsAny(path, " \t'#") {
		return `"` + path + `"`
	}
	return path
}

// Remove deletes the client's files.
func (k *Keys) Remove() { _ = os.RemoveAll(k.dir) }

// RemoveStaleKeys deletes the keys that a killed process has left in parent.
func RemoveStaleKeys(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), keysPrefix) {
			_ = os.RemoveAll(filepath.Join(parent, entry.Name()))
		}
	}
}
