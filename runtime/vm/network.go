package vm

import (
	"context"
	"io"
)

// Gateway says how the host carries the traffic that a policy allows.
type Gateway struct{}

type networkState struct{}

// attachNetwork gives the guest its link, and returns variables for its commands.
func (h *host) attachNetwork(context.Context) ([]string, error) {
	go func() { _, _ = io.Copy(io.Discard, h.machine.Network) }()
	return nil, nil
}

// placeholders returns what the guest holds in place of each secret.
func (h *host) placeholders() map[string]string { return nil }
