package vm

import (
	"context"
	"errors"
)

type mountsState struct{}

// attachMounts mounts the providers in the guest.
func (h *host) attachMounts(context.Context) error {
	if len(h.config.Mounts) > 0 {
		return errors.New("mounts are not supported")
	}
	return nil
}

// settleMounts returns when what the guest has written has reached the providers.
func (h *host) settleMounts(context.Context) error { return nil }

// beforeCommand lets the next command see what the host has written to mounts.
func (s *Sandbox) beforeCommand(context.Context) error { return nil }

// afterCommand lets the host see what a command has written to mounts.
func (s *Sandbox) afterCommand(context.Context) error { return nil }
