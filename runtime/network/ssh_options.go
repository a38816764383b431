package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/gondolin/gondolin/runtime/network/internal/sshproxy"
	"github.com/gondolin/gondolin/runtime/policy"
)

// SSHOptions say how the host runs the commands that [policy.SSH] allows. They
// allow nothing themselves.
type SSHOptions struct {
	// Credentials are keys for particular hosts. Of those for a host, the first
	// for the user that the guest asked for is taken, else the first.
	Credentials []SSHCredential
	// Agent is the socket of an SSH agent, for hosts without a credential.
	Agent string
	// KnownHosts are files in OpenSSH's format. A server whose key they do not
	// have is refused.
	KnownHosts []string
	// Check sees each command that the policy allows, before anything is dialled.
	// An error refuses the command, and is shown to the guest.
	Check func(context.Context, policy.SSHCommand) error
}

// SSHCredential is a key that the host uses on the guest's behalf.
type SSHCredential struct {
	// Host is a host pattern, as in [policy.SSH].
	Host string
	// User, if set, is logged in whoever the guest asked for.
	User string
	Key  ssh.Signer
}

func (c SSHCredential) scope() (*policy.Decider, error) {
	return policy.Compile(policy.Network{SSH: policy.SSH{Allow: []string{c.Host}}})
}

func (o SSHOptions) validate() error {
	var faults []error
	for _, credential := range o.Credentials {
		_, err := credential.scope()
		if err == nil && credential.Key == nil {
			err = fmt.Errorf("the SSH credential for %s has no key", credential.Host)
		}
		faults = append(faults, err)
	}
	return errors.Join(faults...)
}

func (o SSHOptions) login(host string, port uint16, user string) sshproxy.Login {
	login := sshproxy.Login{Address: joinHostPort(host, port), KnownHosts: o.KnownHosts, User: user, Agent: o.Agent}
	fitting := slices.DeleteFunc(slices.Clone(o.Credentials), func(c SSHCredential) bool {
		scope, err := c.scope()
		return err != nil || !scope.SSHHost(host, port).Allowed
	})
	if len(fitting) > 0 {
		chosen := fitting[max(0, slices.IndexFunc(fitting, func(c SSHCredential) bool { return c.User == user }))]
		login.User, login.Key = cmp.Or(chosen.User, user), chosen.Key
	}
	return login
}
