package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/bytesize"
	"github.com/gondolin/gondolin/internal/guest/wire"
	"github.com/gondolin/gondolin/internal/savedmemory"
	"github.com/gondolin/gondolin/runtime/internal/machine"
	"github.com/gondolin/gondolin/runtime/internal/qemu"
)

const (
	bootCommandTimeout = 5 * time.Minute
	// clockDrift is how far the host's wall clock may jump, as it does after
	// sleep, before the guest's is set again.
	clockDrift = 2 * time.Second
)

func (h *host) startMachine(ctx context.Context) (err error) {
	config := machine.Config{
		Spec: qemu.Spec{
			Hardware: qemu.Hardware{
				Arch:         h.source.image.Manifest.Arch,
				CPU:          h.config.CPUModel,
				CPUs:         cmp.Or(h.config.CPUs, defaultCPUs),
				Memory:       roundUp(cmp.Or(h.config.Memory, defaultMemory), bytesize.MiB),
				DiskSize:     h.disk.size,
				ReadOnlyDisk: h.disk.mode != image.DiskCOW,
			},
			Kernel:    h.source.image.Kernel,
			Initramfs: h.source.image.Initramfs,
			Cmdline:   h.source.image.Manifest.Cmdline,
			Disk:      h.disk.layers,
			Durable:   h.config.Name != "",
			Console:   h.console,
		},
		Kernel:    h.source.image.Manifest.Kernel.Digest,
		Initramfs: h.source.image.Manifest.Initramfs.Digest,
		Cold:      h.config.Cold,
		Memory:    savedmemory.In(h.store),
		Logger:    h.log,
	}
	if h.config.Accel != Auto {
		config.Spec.Accel = qemu.Accelerator(h.config.Accel)
	}
	if h.source.memory == nil {
		h.machine, err = machine.Start(ctx, config)
	} else {
		h.machine, err = h.resumeMachine(ctx, config)
	}
	if err != nil {
		return err
	}
	h.guest = h.machine.Session
	h.onStop(h.stopMachine)
	go h.keepClock()
	return nil
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// stopMachine spares a disk that is thrown away the wait for a clean end.
func (h *host) stopMachine() error {
	defer h.machine.Kill()
	if h.config.Name == "" || h.guest.Err() != nil {
		return nil
	}
	if h.rooted {
		ctx, cancel := context.WithTimeoutCause(context.Background(), shutdownTimeout, fmt.Errorf("it took more than %s", shutdownTimeout))
		defer cancel()
		if _, err := wire.Shutdown.Call(ctx, h.guest, wire.None{}); err != nil {
			h.log.Warn("the guest did not shut down cleanly; what it had not synced may be lost", "cause", err)
		}
	}
	if err := h.machine.Pause(context.Background()); err != nil {
		return fmt.Errorf("writing out the sandbox's disk: %w", err)
	}
	return nil
}

// keepClock notices that the host has slept, which stops the guest's clock.
func (h *host) keepClock() {
	ticker := time.NewTicker(clockDrift)
	defer ticker.Stop()
	for last := time.Now(); ; {
		select {
		case <-h.lifetime.Done():
			return
		case <-ticker.C:
		}
		current := time.Now()
		if wall := current.Round(0).Sub(last.Round(0)); (wall - current.Sub(last)).Abs() > clockDrift {
			_, _ = wire.SetClock.Call(h.lifetime, h.guest, now())
		}
		last = current
	}
}

func (h *host) runBootCommands(ctx context.Context) error {
	if h.source.memory != nil {
		return nil // They ran before the memory was saved.
	}
	for _, script := range h.source.image.Manifest.Boot {
		var tail tailBuffer
		if err := h.runBootCommand(ctx, script, io.MultiWriter(h.console, &tail)); err != nil {
			err = fmt.Errorf("the image's boot command %.200q failed: %w", script, err)
			if len(tail.tail) > 0 {
				err = fmt.Errorf("%w; it printed:\n%s", err, wire.Printable(string(tail.tail[max(0, len(tail.tail)-4096):])))
			}
			return err
		}
	}
	return nil
}

func (h *host) runBootCommand(ctx context.Context, script string, output io.Writer) error {
	ctx, cancel := context.WithTimeoutCause(ctx, bootCommandTimeout,
		fmt.Errorf("it did not end within %s; put a server in the background with &", bootCommandTimeout))
	defer cancel()
	stream, err := wire.Boot.Begin(h.guest, wire.BootRequest{Script: script})
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	_, logErr := io.Copy(output, stream.Data())
	if errors.Is(logErr, wire.ErrStreamClosed) {
		logErr = nil // The reason follows.
	}
	if logErr == nil {
		_, err = wire.ReceiveResult[wire.None](stream)
	}
	return cmp.Or(context.Cause(ctx), logErr, err)
}
