package network

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/crypto/ssh"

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
	// Key signs on the host; the guest never sees it.
	Key ssh.Signer
}

func (o SSHOptions) validate() error {
	var faults []error
	for _, credential := range o.Credentials {
		_, err := policy.Compile(policy.Network{SSH: policy.SSH{Allow: []string{credential.Host}}})
		if err == nil && credential.Key == nil {
			err = fmt.Errorf("the SSH credential for %s has no key", credential.Host)
		}
		faults = append(faults, err)
	}
	return errors.Join(faults...)
}
