package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/gondolin/gondolin/runtime/network"
	"github.com/gondolin/gondolin/runtime/policy"
)

// agentFromEnvironment is --ssh-agent's value where none is given. It is
// remembered as it stands, since each login has another socket.
const agentFromEnvironment = "$SSH_AUTH_SOCK"

// sshFlags say what the guest's ssh and git may reach, and with which keys.
type sshFlags struct {
	allow                                 hostList
	repositories, credentials, knownHosts []string
	agent                                 string
}

func init() {
	registerFlags(stageLast, func() flagGroup { return &sshFlags{} })
	optionalValues["ssh-agent"] = func(word string) bool {
		info, err := os.Stat(word)
		if err == nil {
			return info.Mode().Type() == fs.ModeSocket
		}
		// A socket that is missing should be reported as one, not run as a command.
		return strings.Contains(word, "/") && !strings.Contains(word, "bin/")
	}
	rememberAs["ssh-known-hosts"] = hostPath
	rememberAs["ssh-agent"] = func(socket string) string {
		if socket == agentFromEnvironment {
			return socket
		}
		return hostPath(socket)
	}
	rememberAs["ssh-credential"] = func(text string) string {
		target, rest, _ := strings.Cut(text, "=")
		file, option, _ := strings.Cut(rest, ",")
		if !strings.HasPrefix(option, "passphrase-env=") {
			return target + "=" + hostPath(file)
		}
		return target + "=" + hostPath(file) + "," + option
	}
}

func (*sshFlags) section() string { return sectionSSH }

func (f *sshFlags) define(flags *pflag.FlagSet) {
	flags.Var(&f.allow, "ssh-allow-host", "let the guest run commands over SSH on these hosts, as HOST[:PORT]")
	flags.StringArrayVar(&f.repositories, "ssh-allow-repo", nil, "let git fetch the `REPOSITORY` HOST[:PORT]/PATH[:push] over SSH, and run nothing else on that host")
	flags.StringArrayVar(&f.credentials, "ssh-credential", nil, "a key that the host uses for the guest, as `HOST=KEY`, or in full [USER@]HOST[:PORT]=KEY[,passphrase-env=VAR]")
	flags.StringVar(&f.agent, "ssh-agent", "", "use the SSH agent at `SOCKET` for hosts without a --ssh-credential")
	flags.Lookup("ssh-agent").NoOptDefVal = agentFromEnvironment
	flags.StringArrayVar(&f.knownHosts, "ssh-known-hosts", nil, "check servers' keys against this `FILE` (default: ~/.ssh/known_hosts and /etc/ssh/ssh_known_hosts)")
}

func (f *sshFlags) configure(_ context.Context, _ *app, l *launch) (err error) {
	rules, options := &l.config.Network.SSH, &l.config.Gateway.SSH
	if err := f.addRules(rules); err != nil {
		return err
	}
	switch allowed, hasKeys := len(rules.Allow)+len(rules.Repositories) > 0, f.agent != "" || len(f.credentials) > 0; {
	case !allowed && (hasKeys || len(f.knownHosts) > 0):
		return usageErrorf("--ssh-agent, --ssh-credential and --ssh-known-hosts allow nothing by themselves; add --ssh-allow-host or --ssh-allow-repo")
	case !allowed:
		return nil
	case l.config.NoNetwork:
		return usageErrorf("--no-network leaves nothing for --ssh-allow-host or --ssh-allow-repo to do; leave out one or the other")
	case !hasKeys:
		return usageErrorf("SSH from the guest needs a key on the host; add --ssh-agent or --ssh-credential HOST=KEY")
	}
	for _, text := range f.credentials {
		credential, err := readCredential(text)
		if err != nil {
			return err
		}
		options.Credentials = append(options.Credentials, credential)
	}
	if options.Agent, err = f.agentSocket(); err != nil {
		return err
	}
	if options.KnownHosts, err = f.knownHostsFiles(); err != nil {
		return err
	}
	if err := l.config.Gateway.Validate(); err != nil {
		return usageErrorf("%w", err)
	}
	return nil
}

func (f *sshFlags) addRules(rules *policy.SSH) error {
	rules.Allow = append(rules.Allow, f.allow...)
	for _, text := range f.repositories {
		target, push := strings.CutSuffix(text, ":push")
		host, path, found := strings.Cut(strings.TrimPrefix(target, "ssh://"), "/")
		if !found || strings.Contains(host, "@") {
			return usageErrorf("--ssh-allow-repo %q: give HOST[:PORT]/PATH[:push], as in github.com/owner/project", text)
		}
		rules.Repositories = append(rules.Repositories, policy.Repository{Host: host, Path: path, Push: push})
	}
	if _, err := policy.Compile(policy.Network{SSH: *rules}); err != nil {
		return usageErrorf("%w", err)
	}
	return nil
}

func (f *sshFlags) agentSocket() (string, error) {
	socket := f.agent
	switch socket {
	case "":
		return "", nil
	case agentFromEnvironment:
		if socket = os.Getenv("SSH_AUTH_SOCK"); socket == "" {
			return "", usageErrorf("--ssh-agent: SSH_AUTH_SOCK is not set; start ssh-agent, or give its socket")
		}
	}
	socket = hostPath(socket)
	if info, err := os.Stat(socket); err != nil || info.Mode().Type() != fs.ModeSocket {
		return "", usageErrorf("--ssh-agent: there is no socket at %s; is ssh-agent running?", socket)
	}
	return socket, nil
}

func (f *sshFlags) knownHostsFiles() (files []string, err error) {
	for _, file := range f.knownHosts {
		files = append(files, hostPath(file))
	}
	if len(files) == 0 {
		for _, file := range []string{hostPath("~/.ssh/known_hosts"), "/etc/ssh/ssh_known_hosts"} {
			if _, err := os.Stat(file); err == nil {
				files = append(files, file)
			}
		}
	}
	if len(files) == 0 {
		return nil, usageErrorf("there is no ~/.ssh/known_hosts to check servers against; connect to them once with ssh, or give --ssh-known-hosts FILE")
	}
	if _, err := knownhosts.New(files...); err != nil {
		return nil, usageErrorf("--ssh-known-hosts: %w", err)
	}
	return files, nil
}

// readCredential's errors never repeat what follows the key's path, which may be a passphrase.
func readCredential(text string) (credential network.SSHCredential, err error) {
	target, rest, _ := strings.Cut(text, "=")
	file, option, _ := strings.Cut(rest, ",")
	if target == "" || file == "" {
		return credential, usageErrorf("--ssh-credential: give [USER@]HOST[:PORT]=KEY, as in git@github.com=~/.ssh/id_ed25519")
	}
	at := strings.LastIndex(target, "@")
	credential.User, credential.Host = target[:max(at, 0)], target[at+1:]
	pem, err := os.ReadFile(hostPath(file))
	if err != nil {
		return credential, usageErrorf("--ssh-credential for %s: %w", target, err)
	}
	credential.Key, err = ssh.ParsePrivateKey(pem)
	_, locked := errors.AsType[*ssh.PassphraseMissingError](err)
	switch variable, named := strings.CutPrefix(option, "passphrase-env="); {
	case option != "" && !named:
		err = errors.New("the only option is passphrase-env=VAR, which keeps a passphrase out of the list of processes")
	case locked && !named:
		err = errors.New("it has a passphrase; add ,passphrase-env=VAR or use --ssh-agent")
	case locked && os.Getenv(variable) == "":
		err = fmt.Errorf("the variable %s, which should hold its passphrase, is not set", variable)
	case locked:
		credential.Key, err = ssh.ParsePrivateKeyWithPassphrase(pem, []byte(os.Getenv(variable)))
	case err != nil:
		err = fmt.Errorf("it is not a private key that can be used here (%w)", err)
	}
	if err != nil {
		return credential, usageErrorf("--ssh-credential %s=%s: %w", target, file, err)
	}
	return credential, nil
}

// hostPath also expands ~, which a shell leaves alone in the middle of a word.
func hostPath(path string) string {
	if rest, found := strings.CutPrefix(path+"/", "~/"); found {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	return absolutePath(path)
}
