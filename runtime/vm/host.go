package vm

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/guest/wire"
	"github.com/gondolin/gondolin/internal/sandboxes"
	"github.com/gondolin/gondolin/runtime/internal/machine"
	"github.com/gondolin/gondolin/runtime/internal/qemu"
)

const (
	// setUpTimeout covers mounting and growing the root, the network and mounts.
	setUpTimeout    = 5 * time.Minute
	shutdownTimeout = 30 * time.Second
)

// host is the serving side of a sandbox.
type host struct {
	config Config
	log    *slog.Logger

	store   *cache.Store
	claim   *sandboxes.Claim
	console *sandboxes.Log
	source  source
	disk    *disk
	machine *machine.Machine
	// guest reaches the agent, and routes holds what clients can ask of the host.
	guest  *wire.Session
	routes wire.Routes
	// rooted is set once the guest has mounted its root.
	rooted bool
	// ready is set once commands may have run.
	ready atomic.Bool

	network networkState
	mounts  mountsState

	// lifetime ends when the sandbox starts to stop, and its cause says why.
	lifetime context.Context
	end      context.CancelCauseFunc
	// saving is held while a snapshot is taken.
	saving   sync.Mutex
	mu       sync.Mutex
	cleanups []func() error
	stopping sync.Once
	stopErr  error
	// released is closed when all but the clients' connections is gone, done after that.
	released, done chan struct{}
	clients        sync.WaitGroup
	visitors       visitors
}

func newHost(config Config) *host {
	h := &host{config: config, log: config.logger(), routes: wire.Routes{}, released: make(chan struct{}), done: make(chan struct{})}
	h.lifetime, h.end = context.WithCancelCause(context.Background())
	return h
}

// onStop adds to what stopping does; the last to be added runs first. What is
// added after the guest has started runs while the guest is still there, if it
// has not crashed.
func (h *host) onStop(cleanup func() error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cleanups = append(h.cleanups, cleanup)
}

func (h *host) start(ctx context.Context) (*Sandbox, error) {
	for _, step := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"folder", h.claimFolder}, {"mounts", h.openMounts}, {"source", h.findSource}, {"disk", h.openDisk},
		{"machine", h.startMachine}, {"guest", h.setUpGuest}, {"boot commands", h.runBootCommands},
	} {
		began := time.Now()
		if err := step.run(ctx); err != nil {
			return nil, err
		}
		h.log.Debug("starting", "step", step.name, "took", time.Since(began))
	}
	h.ready.Store(true)
	sandbox, err := h.serve(ctx)
	if err != nil {
		return nil, err
	}
	go h.supervise()
	return sandbox, nil
}

func (h *host) claimFolder(ctx context.Context) (err error) {
	if h.store, err = cache.Open(h.config.Home); err != nil {
		return err
	}
	h.store.Logger = h.log
	h.onStop(h.store.Close)
	if h.claim, err = sandboxes.In(h.store).Claim(ctx, h.config.Name); err != nil {
		return err
	}
	h.onStop(h.claim.Release)
	if h.console, err = h.claim.OpenLog(); err != nil {
		return err
	}
	h.onStop(h.console.Close)
	return nil
}

func (h *host) setUpGuest(ctx context.Context) error {
	limited, cancel := context.WithTimeoutCause(ctx, setUpTimeout, errors.New("the guest stopped answering"))
	defer cancel()
	err := h.attach(limited)
	if err == nil || ctx.Err() != nil {
		return err
	}
	return fmt.Errorf("setting up the guest: %w", h.machine.Explain(err))
}

// attach gives the guest its root, network, mounts and defaults.
func (h *host) attach(ctx context.Context) error {
	entropy := make([]byte, 64)
	rand.Read(entropy)
	if _, err := wire.Start.Call(ctx, h.guest, wire.StartRequest{
		Clock:    now(),
		Entropy:  entropy,
		Hostname: wire.Hostname,
		Root:     wire.RootMode(h.disk.mode),
		GrowTo:   h.disk.growTo,
		Rehearse: h.machine.Spec.Accel == qemu.TCG && h.machine.Spec.CPUs > 1,
	}); err != nil {
		return err
	}
	h.rooted = true

	if err := h.makeUser(ctx); err != nil {
		return err
	}

	var networkEnv []string
	var attaching errgroup.Group
	attaching.Go(func() (err error) {
		networkEnv, err = h.attachNetwork(ctx)
		return err
	})
	attaching.Go(func() error { return h.attachMounts(ctx) })
	if err := attaching.Wait(); err != nil {
		return err
	}
	if err := h.setDefaults(ctx, networkEnv); err != nil {
		return err
	}
	return h.confine(ctx, h.config.Network)
}

func (h *host) setDefaults(ctx context.Context, networkEnv []string) error {
	_, err := wire.SetDefaults.Call(ctx, h.guest, wire.Defaults{
		Env:      slices.Concat(h.source.image.Manifest.Env, networkEnv, h.config.Env),
		User:     h.user(),
		Dir:      cmp.Or(h.config.Dir, h.source.image.Manifest.Workdir),
		SealRoot: h.disk.mode == image.DiskReadOnly,
	})
	return err
}

func now() wire.Clock { return wire.Clock(time.Now().UnixNano()) }

// supervise stops the sandbox when its guest is gone or breaks the protocol.
func (h *host) supervise() {
	select {
	case <-h.lifetime.Done():
		return
	case <-h.guest.Done():
	case <-h.machine.Done():
	}
	if h.lifetime.Err() == nil {
		failure := fmt.Errorf("the sandbox died: %w", h.machine.Explain(cmp.Or(h.guest.Err(), wire.ErrDisconnected)))
		h.guest.Close()
		_ = h.stop(failure) // Close reports it.
	}
}

// stop undoes all that start did. Every call waits for the first to finish.
func (h *host) stop(cause error) error {
	h.stopping.Do(func() {
		h.end(cause)
		h.saving.Lock()
		defer h.saving.Unlock()
		h.mu.Lock()
		cleanups := h.cleanups
		h.mu.Unlock()
		for _, cleanup := range slices.Backward(cleanups) {
			h.stopErr = errors.Join(h.stopErr, cleanup())
		}
		close(h.released)
		h.clients.Wait()
		close(h.done)
	})
	return h.stopErr
}
