package layout

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/fetch"
	"github.com/gondolin/gondolin/internal/filelock"
)

// markerFile says that a folder is one that we maintain, and so may prune. Its
// readers lock it shared and its writer exclusively.
const markerFile = ".gondolin-layout"

// Writer changes the layout in a folder.
type Writer struct {
	*Layout
	// root keeps a link in the folder from leading a write or a removal out of it.
	root *os.Root
}

const blobDir = "blobs/sha256"

// View calls read with the layout in a folder, which no [Update] changes meanwhile.
func View(ctx context.Context, dir string, read func(*Layout) error) error {
	if marker, err := os.Open(filepath.Join(dir, markerFile)); err == nil {
		defer marker.Close()
		if err := filelock.WaitFlock(ctx, marker, syscall.LOCK_SH); err != nil {
			return err
		}
	}
	return read(Folder(dir))
}

// Update calls change with the layout in a folder, which must be new, empty or
// one that Update made, and then removes the blobs that its index no longer
// leads to.
func Update(ctx context.Context, dir string, change func(*Writer) error) error {
	// The marker is the first file that we make, so it is looked for second.
	entries, _ := os.ReadDir(dir)
	if w := Folder(dir); len(entries) > 0 && !w.Has(markerFile) && !w.isOurs() && (len(entries) > 1 || entries[0].Name() != "lost+found") {
		return errors.New("the folder holds other files; give a new or empty one")
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	marker, err := root.OpenFile(markerFile, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer marker.Close()
	if err := filelock.WaitFlock(ctx, marker, syscall.LOCK_EX); err != nil {
		return err
	}
	w := &Writer{Folder(dir), root}
	if err := root.MkdirAll(blobDir, 0o777); err != nil {
		return err
	}
	if err := w.write("oci-layout", bytes.NewBufferString(`{"imageLayoutVersion":"1.0.0"}`)); err != nil {
		return err
	}
	return errors.Join(change(w), w.prune(ctx))
}

// isOurs knows a folder that was copied without its hidden files.
func (l *Layout) isOurs() bool {
	var index v1.IndexManifest
	data, _ := l.ReadFile(IndexFile)
	if json.Unmarshal(data, &index) != nil {
		return false
	}
	for _, entry := range index.Manifests {
		if entry.Annotations[SlotAnnotation] == "" {
			return false
		}
	}
	return len(index.Manifests) > 0
}

// SlotAnnotation marks the index entries that gondolin wrote. An entry is
// replaced by the next one with the same value.
const SlotAnnotation = "dev.gondolin.slot"

// Upload copies a blob into the layout, unless a sound copy is there.
func (w *Writer) Upload(ctx context.Context, _ string, blob cache.Blob) error {
	if w.verify(ctx, blob.Digest) == nil {
		return nil
	}
	file, err := os.Open(blob.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	return w.write(blobName(blob.Digest), fetch.Cancellable(ctx, file))
}

// PutManifest stores a manifest under its digest.
func (w *Writer) PutManifest(_ context.Context, data []byte) error {
	return w.write(blobName(cache.DigestOf(data)), bytes.NewReader(data))
}

// PutRoot replaces the index.
func (w *Writer) PutRoot(_ context.Context, data []byte) error {
	return w.write(IndexFile, bytes.NewReader(data))
}

// write stages a file among the blobs, where prune clears what a crash leaves.
func (w *Writer) write(name string, content io.Reader) error {
	staged := filepath.Join(blobDir, filepath.Base(name)+".partial")
	file, err := w.root.Create(staged)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return w.root.Rename(staged, name)
}

func (w *Writer) prune(ctx context.Context) error {
	var index v1.IndexManifest
	if data, err := w.Root(ctx); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if err == nil && json.Unmarshal(data, &index) != nil {
		return fmt.Errorf("its %s is damaged; delete the folder", IndexFile)
	}
	live := map[string]bool{}
	for _, entry := range index.Manifests {
		var manifest v1.Manifest
		data, _ := w.ReadFile(filepath.Join(blobDir, entry.Digest.Hex))
		_ = json.Unmarshal(data, &manifest) // a lost manifest keeps nothing
		for _, part := range append(manifest.Layers, manifest.Config, entry) {
			live[part.Digest.Hex] = true
		}
	}
	files, err := fs.ReadDir(w.root.FS(), blobDir)
	for _, file := range files {
		if !live[file.Name()] {
			err = errors.Join(err, w.root.Remove(filepath.Join(blobDir, file.Name())))
		}
	}
	return err
}
