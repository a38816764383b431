package machine

import (
	"context"
	"errors"
	"io"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/savedmemory"
	"github.com/gondolin/gondolin/runtime/internal/qemu"
)

// Suspend pauses the guest at a point where another host could greet it, and
// returns the function that lets it go on.
func (m *Machine) Suspend(ctx context.Context) (resume func() error, err error) {
	release, err := m.Session.Hold(ctx)
	if err != nil {
		return nil, err
	}
	resume = func() error {
		defer release()
		return m.Continue(context.WithoutCancel(ctx))
	}
	if err := m.Pause(ctx); err != nil {
		return nil, errors.Join(err, resume())
	}
	return resume, nil
}

// WriteMemory writes a suspended guest's memory and devices.
func (m *Machine) WriteMemory(ctx context.Context, to io.Writer) error {
	return m.SaveState(ctx, to, qemu.WithRAM)
}

// Resume starts a guest from what WriteMemory wrote, on the same hardware. The
// first call for an id turns the stream into a RAM file, which all its guests share.
func Resume(ctx context.Context, config Config, id cache.Digest, open func() (io.ReadCloser, error)) (*Machine, error) {
	if err := config.findProgram(); err != nil {
		return nil, err
	}
	key := cache.NewKey("snapshot", config.hostKey("snapshot"), id).Inputs
	return config.restore(ctx, key, func(entry savedmemory.Entry) error {
		stream, err := open()
		if err != nil {
			return err
		}
		defer stream.Close()
		return config.unpack(ctx, stream, entry)
	})
}

// unpack loads the stream into a QEMU that never runs the guest.
func (c Config) unpack(ctx context.Context, stream io.Reader, entry savedmemory.Entry) error {
	spec := c.templateSpec(entry)
	spec.Incoming = true
	process, err := qemu.Launch(spec)
	if err != nil {
		return err
	}
	defer process.Kill()
	err = process.LoadState(ctx, stream, qemu.WithRAM)
	if err == nil {
		err = process.SaveState(ctx, entry.State, qemu.WithoutRAM)
	}
	if err != nil {
		return process.Explain(err)
	}
	return nil
}
