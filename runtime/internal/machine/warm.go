package machine

import (
	"context"
	"errors"
	"fmt"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/guest/wire"
	"github.com/gondolin/gondolin/internal/savedmemory"
	"github.com/gondolin/gondolin/runtime/internal/qemu"
)

// start restores a saved boot where it can, and boots where it cannot.
func (c Config) start(ctx context.Context) (*Machine, error) {
	key := cache.NewKey("boot", c.hostKey("boot"), c.Spec.Hardware, c.Kernel, c.Initramfs, c.Spec.Cmdline).Inputs
	if c.Cold || c.Memory.Failure(key) != nil {
		return c.boot(ctx, c.Spec)
	}
	booted := true
	m, failure := c.restore(ctx, key, func(entry savedmemory.Entry) error {
		m, err := c.boot(ctx, c.templateSpec(entry))
		if err != nil {
			_, hung := errors.AsType[silence](err)
			booted = !hung
			return err
		}
		defer m.Kill()
		return m.saveBoot(ctx, entry)
	})
	// A guest that hangs would only hang again.
	if failure == nil || !booted || ctx.Err() != nil {
		return m, failure
	}
	m, err := c.boot(ctx, c.Spec)
	if err == nil {
		c.Logger.Warn("this host could not restore a saved boot, so sandboxes boot in full for a day", "cause", failure)
		c.Memory.RememberFailure(key, failure)
	}
	return m, err
}

// templateSpec is a guest that fills a RAM file. It has a blank disk, so that
// nothing of any image or user is in what it saves.
func (c Config) templateSpec(entry savedmemory.Entry) qemu.Spec {
	spec := c.Spec
	spec.Disk, spec.RAM, spec.ShareRAM = nil, entry.RAM, true
	return spec
}

func (m *Machine) saveBoot(ctx context.Context, entry savedmemory.Entry) error {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	if _, err := wire.Preload.Call(ctx, m.Session, wire.None{}); err != nil {
		return err
	}
	if _, err := m.Session.Hold(ctx); err != nil {
		return err
	}
	if err := m.Pause(ctx); err != nil {
		return err
	}
	return m.SaveState(ctx, entry.State, qemu.WithoutRAM)
}

// restore starts a clone of the saved memory for key. An entry that does not
// restore is replaced, once.
func (c Config) restore(ctx context.Context, key cache.Digest, save func(savedmemory.Entry) error) (*Machine, error) {
	for replaced := false; ; replaced = true {
		entry, fresh, err := c.Memory.Get(ctx, key, save)
		if err != nil {
			return nil, err
		}
		m, err := c.clone(ctx, entry)
		entry.Close()
		if err == nil || ctx.Err() != nil {
			return m, err
		}
		c.Memory.Drop(key)
		if fresh || replaced {
			return nil, fmt.Errorf("restoring the guest's memory: %w", err)
		}
		c.Logger.Debug("replacing saved memory that did not restore", "cause", err)
	}
}

func (c Config) clone(ctx context.Context, entry savedmemory.Entry) (*Machine, error) {
	spec := c.Spec
	spec.RAM, spec.Incoming = entry.RAM, true
	return c.launch(ctx, spec, func(ctx context.Context, process *qemu.Process) error {
		if err := process.LoadState(ctx, entry.State, qemu.WithoutRAM); err != nil {
			return err
		}
		return process.Continue(ctx)
	})
}
