package vm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gondolin/gondolin/internal/guest/wire"
	"github.com/gondolin/gondolin/internal/guest/wire/filewire"
	"github.com/gondolin/gondolin/runtime/internal/fileserver"
	"github.com/gondolin/gondolin/runtime/vfs"
)

const (
	refreshMountsMethod wire.Method[wire.None, wire.None] = "host.mounts.refresh"
	settleMountsMethod  wire.Method[wire.None, wire.None] = "host.mounts.settle"

	// lastWritesTimeout is how long a sandbox that stops waits for writes that are on their way.
	lastWritesTimeout = 10 * time.Second
)

// reservedPaths cannot be mounted over, and nothing can be mounted in the first two.
var reservedPaths = []string{"/proc", "/run/gondolin", "/", "/dev", "/sys", "/run"}

type mountsState struct {
	points    []wire.MountPoint
	providers []fileserver.Mount
	// turn guards the session.
	turn   *semaphore.Weighted
	server *fileserver.Server
}

// openMounts checks the mounts and opens the shares, before there is a guest.
func (h *host) openMounts(ctx context.Context) error {
	h.mounts.turn = semaphore.NewWeighted(1)
	mounts := map[string]vfs.Provider{}
	add := func(place string, provider vfs.Provider) error {
		clean := path.Clean(place)
		switch {
		case !path.IsAbs(place) || strings.Contains(place, "\x00"):
			return fmt.Errorf("the mount point %q must be an absolute path in the guest", place)
		case slices.Contains(reservedPaths, clean) || strings.HasPrefix(clean, reservedPaths[0]+"/") || strings.HasPrefix(clean, reservedPaths[1]+"/"):
			return fmt.Errorf("the guest needs %s itself; mount somewhere else, such as /workspace", clean)
		case provider == nil:
			return fmt.Errorf("the mount at %s has no provider", clean)
		case mounts[clean] != nil:
			return fmt.Errorf("there are two mounts at %s; keep one", clean)
		case len(mounts) == filewire.MaxMounts:
			return fmt.Errorf("a sandbox can have at most %d mounts", filewire.MaxMounts)
		}
		mounts[clean] = provider
		return nil
	}
	for place, provider := range h.config.Mounts {
		if err := add(place, provider); err != nil {
			return err
		}
	}
	for _, share := range h.config.Shares {
		provider, err := h.openShare(ctx, share)
		if err == nil {
			err = add(share.Guest, provider)
		}
		if err != nil {
			return err
		}
	}
	places := slices.Sorted(maps.Keys(mounts))
	for _, place := range places {
		provider, err := vfs.Hide(mounts[place], placesInside(place, places)...)
		if err == nil {
			err = h.addMount(ctx, place, provider)
		}
		if err != nil {
			return fmt.Errorf("the mount at %s: %w", place, err)
		}
	}
	h.config.Mounts = mounts
	h.onStop(func() error {
		if h.mounts.turn.Acquire(context.Background(), 1) == nil && h.mounts.server != nil {
			h.mounts.server.Close()
		}
		h.mounts.turn.Release(1)
		return nil
	})
	return nil
}

// placesInside returns patterns for what other mounts cover in the one at outer.
// Root in the guest could otherwise ask the outer one for those files.
func placesInside(outer string, places []string) (patterns []string) {
	for _, place := range places {
		if name, inside := strings.CutPrefix(place, outer+"/"); inside {
			patterns = append(patterns, vfs.Literal(name))
		}
	}
	return patterns
}

func (h *host) addMount(ctx context.Context, place string, provider vfs.Provider) error {
	root, err := provider.Lstat(ctx, ".")
	if err != nil {
		return err
	}
	if root.Mode.Type()&^fs.ModeDir != 0 {
		return errors.New("its root is neither a directory nor a regular file")
	}
	for _, outer := range h.mounts.points {
		if outer.File && strings.HasPrefix(place, outer.Path+"/") {
			return fmt.Errorf("it would be inside %s, which is a file", outer.Path)
		}
	}
	space, _ := provider.Space(ctx) // Without an answer, each change is refused by itself.
	if h.config.Audit != nil {
		provider = vfs.WithHooks(provider, vfs.Hooks{After: auditFiles(h.config.Audit, place)})
	}
	h.mounts.points = append(h.mounts.points, wire.MountPoint{Path: place, File: !root.Mode.IsDir(), ReadOnly: space.ReadOnly})
	h.mounts.providers = append(h.mounts.providers, fileserver.Mount{Path: place, Provider: provider})
	return nil
}

// attachMounts mounts the providers in the guest. A guest that was resumed from
// memory may have mounts to give up, even where it gets none.
func (h *host) attachMounts(ctx context.Context) error {
	if len(h.mounts.points) == 0 && h.source.memory == nil {
		return nil
	}
	if _, err := h.fileServer(ctx); err != nil {
		return err
	}
	refreshMountsMethod.Handle(h.routes, func(ctx context.Context, none wire.None) (wire.None, error) {
		return none, h.refreshMounts(ctx)
	})
	settleMountsMethod.Handle(h.routes, func(ctx context.Context, none wire.None) (wire.None, error) {
		return none, h.settleMounts(ctx)
	})
	h.onStop(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), lastWritesTimeout)
		defer cancel()
		if err := h.settleMounts(ctx); err != nil && h.guest.Err() == nil {
			h.log.Warn("some writes to a mount may be lost", "cause", err)
		}
		return nil
	})
	return nil
}

// fileServer returns the session's server. It starts a session where there is
// none, as after a command has killed the guest's side.
func (h *host) fileServer(ctx context.Context) (*fileserver.Server, error) {
	m := &h.mounts
	if err := m.turn.Acquire(ctx, 1); err != nil {
		return nil, context.Cause(ctx)
	}
	defer m.turn.Release(1)
	if m.server != nil && m.server.Err() == nil {
		return m.server, nil
	}
	if m.server != nil {
		m.server.Close()
	}
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	marker := []byte(rand.Text())
	server := fileserver.Start(h.machine.Files, marker, m.providers)
	m.server = server
	stream, _, err := wire.Mount.Open(ctx, h.guest, wire.MountRequest{Marker: marker, User: h.user(), Mounts: m.points})
	if err != nil {
		server.Abandon()
		return nil, err
	}
	go func() {
		_, _ = wire.ReceiveResult[wire.None](stream)
		stream.Close()
		server.Abandon()
	}()
	return server, nil
}

func (h *host) refreshMounts(ctx context.Context) error {
	server, err := h.fileServer(ctx)
	if err == nil {
		err = server.Refresh(ctx)
	}
	return err
}

// settleMounts returns when what the guest has written has reached the providers.
func (h *host) settleMounts(ctx context.Context) error {
	if err := h.mounts.turn.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	server := h.mounts.server
	h.mounts.turn.Release(1)
	if server == nil {
		return nil
	}
	return server.Settle(ctx)
}

// beforeCommand lets the next command see what the host has written to mounts.
func (s *Sandbox) beforeCommand(ctx context.Context) error {
	return s.onMounts(ctx, refreshMountsMethod, (*host).refreshMounts)
}

// afterCommand lets the host see what a command has written to mounts.
func (s *Sandbox) afterCommand(ctx context.Context) error {
	return s.onMounts(ctx, settleMountsMethod, (*host).settleMounts)
}

func (s *Sandbox) onMounts(ctx context.Context, remote wire.Method[wire.None, wire.None], local func(*host, context.Context) error) (err error) {
	switch {
	case len(s.about.Mounts) == 0:
	case s.host != nil:
		if err = local(s.host, ctx); err != nil && s.host.lifetime.Err() != nil {
			return context.Cause(s.host.lifetime)
		}
	default:
		_, err = remote.Call(ctx, s.control, wire.None{})
	}
	return s.explain(err)
}
