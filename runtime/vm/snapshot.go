package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/guest/wire"
	"github.com/gondolin/gondolin/internal/sandboxes"
	"github.com/gondolin/gondolin/runtime/internal/snapfile"
)

const snapshotMethod wire.Method[SnapshotOptions, cache.Digest] = "host.snapshot"

// freezeTimeout is how long a guest may take to write out its caches.
const freezeTimeout = 5 * time.Minute

// SnapshotOptions say what a snapshot holds and where it goes.
type SnapshotOptions struct {
	// Name moves to the new snapshot from any that had it.
	Name string
	// Output is a file that gets a copy. It is replaced atomically.
	Output string
	// WithMemory saves the running processes too.
	WithMemory bool
	// Bundle puts the kernel, initramfs and root disk into the file too.
	Bundle bool
	// Temporary leaves the snapshot unlisted, as for a fork. Its ID resumes for
	// at least as long as this sandbox runs.
	Temporary bool
}

// Snapshot saves every change to the root file system since the image, and
// returns the ID to resume from. What is in [Sandbox.Mounts] is left out. The
// guest pauses meanwhile and then runs on, whether or not the snapshot succeeds.
func (s *Sandbox) Snapshot(ctx context.Context, options SnapshotOptions) (id cache.Digest, err error) {
	if options.Output != "" {
		if options.Output, err = filepath.Abs(options.Output); err != nil {
			return id, err
		}
	}
	if id, err = snapshotMethod.Call(ctx, s.control, options); err != nil {
		return id, fmt.Errorf("taking a snapshot: %w", s.explain(err))
	}
	return id, nil
}

// SnapshotStopped is [Sandbox.Snapshot] for the disk of a stopped sandbox of that
// name. It starts no guest and leaves the disk as it is, so after a crash the
// journal is replayed by whatever resumes the snapshot.
func SnapshotStopped(ctx context.Context, home, name string, options SnapshotOptions) (id cache.Digest, err error) {
	if options.WithMemory || options.Temporary {
		return id, fmt.Errorf("%s: %w, so only its disk can be saved; start it, or leave out --with-memory", name, ErrStopped)
	}
	h := newHost(Config{Home: home, Name: name, RootMode: image.DiskCOW})
	defer func() { err = errors.Join(err, h.stop(ErrStopped)) }()
	for _, step := range []func(context.Context) error{h.claimFolder, h.findSource, h.openDisk} {
		if err := step(ctx); err != nil {
			return id, err
		}
	}
	if id, err = h.snapshot(ctx, options); err != nil {
		return id, fmt.Errorf("taking a snapshot: %w", err)
	}
	return id, nil
}

// Mounts returns the guest paths at which providers are mounted, sorted.
func (s *Sandbox) Mounts() []string { return slices.Sorted(slices.Values(s.about.Mounts)) }

func (h *host) handleSnapshots() {
	snapshotMethod.Handle(h.routes, func(ctx context.Context, options SnapshotOptions) (cache.Digest, error) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(h.lifetime, func() { cancel(context.Cause(h.lifetime)) })()
		h.saving.Lock()
		defer h.saving.Unlock()
		if h.lifetime.Err() != nil {
			return cache.Digest{}, context.Cause(h.lifetime)
		}
		return h.snapshot(ctx, options)
	})
}

func (h *host) checkSnapshot(options SnapshotOptions) error {
	if options.Name != "" {
		if options.Temporary {
			return errors.New("a temporary snapshot cannot have a name")
		}
		if err := sandboxes.CheckName(options.Name); err != nil {
			return err
		}
	}
	if h.disk.mode == image.DiskMemory && !options.WithMemory {
		return errors.New("this sandbox's root is in memory, so its disk holds no change; add --with-memory")
	}
	if options.Output != "" {
		if _, err := os.Stat(filepath.Dir(options.Output)); err != nil {
			return fmt.Errorf("the folder for the output: %w", err)
		}
	}
	return nil
}

func (h *host) snapshot(ctx context.Context, options SnapshotOptions) (cache.Digest, error) {
	if err := h.checkSnapshot(options); err != nil {
		return cache.Digest{}, err
	}
	img, err := image.Save(ctx, h.store, h.source.image)
	if err != nil {
		return cache.Digest{}, err
	}
	draft := snapfile.Draft{
		Metadata:    snapfile.Metadata{Created: time.Now().UTC(), RootMode: h.disk.mode, Bundled: options.Bundle},
		Image:       img,
		WriteMemory: func(w io.Writer) error { return h.machine.WriteMemory(ctx, w) },
	}
	if options.WithMemory {
		if draft.Metadata.Memory, err = describeMachine(ctx, h.machine.Spec); err != nil {
			return cache.Digest{}, err
		}
		draft.Metadata.Memory.Placeholders = h.placeholders()
	}
	var blob cache.Blob
	if err := h.whileStill(ctx, func() (err error) {
		if draft.Chain, err = readChain(h.disk.layers[1:]); err == nil {
			blob, err = snapfile.Write(ctx, h.store, draft)
		}
		return err
	}); err != nil {
		return cache.Digest{}, err
	}

	f, err := snapfile.Open(ctx, h.store, blob)
	if err != nil {
		return cache.Digest{}, err
	}
	defer f.Close()
	if options.Output != "" {
		err = f.CopyTo(ctx, options.Output)
	}
	if err == nil && !options.Temporary {
		err = f.Publish(h.store, options.Name)
	}
	if err != nil {
		return cache.Digest{}, err
	}
	return blob.Digest, nil
}

// whileStill calls save while the file system is frozen, so that the disk is
// clean, and the guest is paused, so that even a hostile one cannot change it.
func (h *host) whileStill(ctx context.Context, save func() error) error {
	if h.machine == nil {
		return save()
	}
	limited, cancel := context.WithTimeoutCause(ctx, freezeTimeout, errors.New("the guest did not freeze its file system in time"))
	defer cancel()
	if err := h.settleMounts(limited); err != nil {
		return err
	}
	frozen, _, err := wire.Freeze.Open(limited, h.guest, wire.None{})
	if err != nil {
		return err
	}
	defer frozen.Close()
	resume, err := h.machine.Suspend(limited)
	if err != nil {
		return err
	}
	err = errors.Join(save(), resume())
	correcting, cancel := context.WithTimeout(h.lifetime, shutdownTimeout)
	defer cancel()
	_, _ = wire.SetClock.Call(correcting, h.guest, now()) // A wrong clock does not spoil the snapshot.
	return err
}
