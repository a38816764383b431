package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/bytesize"
	"github.com/gondolin/gondolin/internal/filelock"
	"github.com/gondolin/gondolin/qcow"
	"github.com/gondolin/gondolin/runtime/internal/qemu"
)

// disk is a sandbox's backing chain: the image's root, the snapshot that it
// resumed from, if any, and its own overlay.
type disk struct {
	layers []qemu.Layer
	mode   image.DiskMode
	size   int64
	// growTo is zero where the file system stays as it is.
	growTo int64
}

func (h *host) openDisk(ctx context.Context) error {
	manifest := h.source.image.Manifest
	d := &disk{mode: h.rootMode()}
	root, err := os.Open(h.source.image.Rootfs)
	if err != nil {
		return err
	}
	h.onStop(root.Close)
	d.layers, d.size = []qemu.Layer{{File: root, Raw: manifest.Disk.Format == image.FormatRaw}}, manifest.Disk.Size
	if !d.layers[0].Raw {
		// Our reader refuses a header that names a data file, which QEMU would open.
		if _, err := qcow.NewFileReader(root); err != nil {
			return fmt.Errorf("the image's root disk: %w", err)
		}
	}
	if h.source.snapshot != nil {
		file := h.source.snapshot.File
		if d.size, err = virtualSize(file); err != nil {
			return err
		}
		d.layers = append(d.layers, qemu.Layer{File: file})
	}

	wanted := roundUp(h.config.RootSize, bytesize.MiB)
	if wanted > d.size && d.mode != image.DiskCOW {
		return fmt.Errorf("a root in mode %s cannot grow; leave out --rootfs-size, or use --rootfs-mode cow", d.mode)
	}
	overlay, err := h.openOverlay(ctx, max(d.size, wanted))
	if err != nil {
		return fmt.Errorf("opening the sandbox's disk: %w", err)
	}
	h.onStop(overlay.Close)
	d.layers = append(d.layers, qemu.Layer{File: overlay})
	size, err := virtualSize(overlay)
	if err != nil {
		return err
	}
	if wanted != 0 && wanted < size {
		h.log.Warn(fmt.Sprintf("the root disk already has %s and cannot shrink to %s", bytesize.Format(size), bytesize.Format(wanted)))
	}
	// Only on request, so that a size that the guest cannot reach does not bar every later start.
	if size > d.size && wanted == size {
		d.growTo = size
	}
	d.size, h.disk = size, d
	return nil
}

func (h *host) rootMode() image.DiskMode {
	if h.source.memory != nil {
		return h.source.snapshot.RootMode
	}
	return cmp.Or(h.config.RootMode, h.source.image.Manifest.Disk.Mode, image.DiskCOW)
}

func virtualSize(file *os.File) (int64, error) {
	reader, err := qcow.NewFileReader(file)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", file.Name(), err)
	}
	return reader.Size(), nil
}

// openOverlay returns the sandbox's own layer, with at least that size. An
// unnamed sandbox's has no name either, so it goes with the last process.
func (h *host) openOverlay(ctx context.Context, size int64) (*os.File, error) {
	path := h.claim.DiskPath()
	if h.source.restarted {
		if err := h.growOverlay(ctx, size); err != nil {
			return nil, err
		}
	} else {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if err := qcow.CreateOverlay(path, size); err != nil {
			return nil, err
		}
	}
	flag := os.O_RDWR
	if h.rootMode() != image.DiskCOW {
		flag = os.O_RDONLY
	}
	overlay, err := openLocked(ctx, path, flag)
	if err != nil {
		return nil, err
	}
	if h.config.Name == "" {
		err = os.Remove(path)
	} else {
		err = overlay.Sync()
	}
	if err != nil {
		overlay.Close()
		return nil, err
	}
	return overlay, nil
}

// openLocked waits for the QEMU of a killed host, which shares its lock, to die.
func openLocked(ctx context.Context, path string, flag int) (*os.File, error) {
	file, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(shutdownTimeout); ; time.Sleep(10 * time.Millisecond) {
		err := filelock.Flock(file, syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, filelock.ErrHeld) || ctx.Err() != nil || time.Now().After(deadline) {
			file.Close()
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
}

// growOverlay replaces a stopped sandbox's overlay with a larger copy.
func (h *host) growOverlay(ctx context.Context, size int64) error {
	path := h.claim.DiskPath()
	current, err := openLocked(ctx, path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer current.Close()
	if have, err := virtualSize(current); err != nil || have >= size {
		return err
	}
	empty, next := path+".empty", path+".next"
	for _, leftover := range []string{empty, next} {
		_ = os.Remove(leftover)
		defer os.Remove(leftover)
	}
	if err := qcow.CreateOverlay(empty, size); err != nil {
		return err
	}
	top, err := os.Open(empty)
	if err != nil {
		return err
	}
	defer top.Close()
	chain, err := readChain([]qemu.Layer{{File: current}, {File: top}})
	if err != nil {
		return err
	}
	merged, err := os.OpenFile(next, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(qcow.Merge(ctx, merged, chain, qcow.MergeOptions{}), merged.Sync(), merged.Close()); err != nil {
		return err
	}
	return os.Rename(next, path)
}

func readChain(layers []qemu.Layer) ([]*qcow.Reader, error) {
	chain := make([]*qcow.Reader, len(layers))
	for i, layer := range layers {
		var err error
		if chain[i], err = qcow.NewFileReader(layer.File); err != nil {
			return nil, fmt.Errorf("%s: %w", layer.File.Name(), err)
		}
	}
	return chain, nil
}
