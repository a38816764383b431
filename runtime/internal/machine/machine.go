// Package machine gets a guest to the point where its agent answers, by the
// quickest way that works on this host.
package machine

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/guest/wire"
	"github.com/gondolin/gondolin/internal/savedmemory"
	"github.com/gondolin/gondolin/runtime/internal/qemu"
)

const (
	// bootTimeout allows for emulation on a busy host.
	bootTimeout = 3 * time.Minute
	// trialTimeout is for an accelerator that nobody asked for by name.
	trialTimeout = 20 * time.Second
)

// Config describes the guest to start.
type Config struct {
	// Spec may leave Program, Accel and CPU empty, to have them chosen.
	Spec qemu.Spec
	// Kernel and Initramfs are the digests of the files that Spec names.
	Kernel, Initramfs cache.Digest
	// Cold boots the kernel instead of restoring a saved boot.
	Cold   bool
	Memory savedmemory.Cache
	Logger *slog.Logger

	timeout time.Duration
}

// Machine is a guest whose agent has answered.
type Machine struct {
	*qemu.Process
	Session *wire.Session
	Spec    qemu.Spec
}

// Kill ends the guest at once.
func (m *Machine) Kill() {
	m.Session.Close()
	m.Process.Kill()
}

// Start boots or restores a guest that has not yet looked at its disk.
func Start(ctx context.Context, config Config) (*Machine, error) {
	if err := config.findProgram(); err != nil {
		return nil, err
	}
	if accel := config.Spec.Accel; accel != "" {
		if unusable := accel.Check(config.Spec.Arch); unusable != nil {
			return nil, fmt.Errorf("cannot use %s: %w (or emulate, with --accel tcg)", accel, unusable)
		}
		return config.with(accel, bootTimeout).start(ctx)
	}

	if unusable := qemu.Native.Check(config.Spec.Arch); unusable != nil {
		return config.emulate(ctx, unusable.Reason)
	}
	return config.tryNative(ctx, trialTimeout)
}

func (c Config) emulate(ctx context.Context, reason string) (*Machine, error) {
	c.Logger.Warn(fmt.Sprintf("%s is not usable (%s); emulating with tcg, which is slower", qemu.Native, reason))
	return c.with(qemu.TCG, bootTimeout).start(ctx)
}

// tryNative emulates a guest that does not start under the host's accelerator.
// That is remembered for its like only: a processor model, size or kernel that
// the accelerator refuses must not slow down every other sandbox.
func (c Config) tryNative(ctx context.Context, timeout time.Duration) (*Machine, error) {
	verdict := cache.NewKey("accelerator", c.hostKey("accelerator"), c.Spec.CPU, c.Spec.CPUs, c.Spec.Memory, c.Kernel).Inputs
	if reason := c.Memory.Failure(verdict); reason != nil {
		return c.emulate(ctx, reason.Error())
	}
	m, failure := c.with(qemu.Native, timeout).start(ctx)
	if failure == nil || ctx.Err() != nil {
		return m, failure
	}
	c.Logger.Warn(fmt.Sprintf("the guest did not start under %s; emulating with tcg, which is slower", qemu.Native), "cause", failure)
	m, err := c.with(qemu.TCG, bootTimeout).start(ctx)
	if err == nil {
		c.Memory.RememberFailure(verdict, fmt.Errorf("such a guest did not start under it today; try again with --accel %s", qemu.Native))
	}
	return m, err
}

func (c *Config) findProgram() (err error) {
	c.timeout = bootTimeout
	if c.Spec.Program == "" {
		c.Spec.Program, err = qemu.Find(c.Spec.Arch)
	}
	return err
}

func (c Config) with(accel qemu.Accelerator, timeout time.Duration) Config {
	c.Spec.Accel, c.timeout = accel, timeout
	c.Spec.CPU = cmp.Or(c.Spec.CPU, qemu.DefaultCPU(c.Spec.Arch, accel))
	return c
}

// hostKey changes with the host's processor and with its QEMU.
func (c Config) hostKey(what string) cache.Digest {
	var size, modified int64
	if info, err := os.Stat(c.Spec.Program); err == nil {
		size, modified = info.Size(), info.ModTime().UnixNano()
	}
	return cache.NewKey(what, what, c.Spec.Program, size, modified, qemu.Board, qemu.HostProcessor()).Inputs
}

func (c Config) boot(ctx context.Context, spec qemu.Spec) (*Machine, error) {
	m, err := c.launch(ctx, spec, nil)
	if err != nil {
		return nil, fmt.Errorf("booting the guest: %w", err)
	}
	return m, nil
}

// launch starts QEMU, lets prepare load a state into it, and greets the agent.
func (c Config) launch(ctx context.Context, spec qemu.Spec, prepare func(context.Context, *qemu.Process) error) (*Machine, error) {
	process, err := qemu.Launch(spec)
	if err != nil {
		return nil, err
	}
	m := &Machine{Process: process, Spec: spec}
	limited, cancel := context.WithTimeoutCause(ctx, c.timeout, silence(c.timeout))
	defer cancel()
	if prepare != nil {
		err = prepare(limited, process)
	}
	if err == nil {
		var nonce wire.Nonce
		rand.Read(nonce[:])
		m.Session, err = wire.Dial(limited, process.Agent, nonce)
	}
	if err == nil {
		return m, nil
	}
	defer process.Kill()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return nil, process.Explain(err)
}

// silence is a guest that did not answer within that time.
type silence time.Duration

func (s silence) Error() string {
	return fmt.Sprintf("the guest did not answer within %s", time.Duration(s))
}
