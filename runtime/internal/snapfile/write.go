package snapfile

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/imagefiles"
	"github.com/gondolin/gondolin/qcow"
)

// Draft is what goes into a snapshot.
type Draft struct {
	Metadata Metadata
	Image    *image.Image
	// Chain holds the overlays above the image's root, oldest first. They must
	// not change while the snapshot is written.
	Chain []*qcow.Reader
	// WriteMemory is called where Metadata.Memory is set.
	WriteMemory func(io.Writer) error
}

// Write adds the snapshot to the store, flushed to disk but not yet pinned.
func Write(ctx context.Context, store *cache.Store, draft Draft) (cache.Blob, error) {
	draft.Metadata.Version, draft.Metadata.Image, draft.Metadata.Origin = formatVersion, draft.Image.ID, draft.Image.Origin
	metadata, err := json.Marshal(draft.Metadata)
	if err != nil {
		return cache.Blob{}, err
	}
	key, err := homeKey(ctx, store)
	if err != nil {
		return cache.Blob{}, err
	}
	scratch, err := store.TempDir()
	if err != nil {
		return cache.Blob{}, err
	}
	defer os.RemoveAll(scratch)
	var payloads payloadList
	defer payloads.close()
	if err := payloads.collect(draft, scratch); err != nil {
		return cache.Blob{}, err
	}

	merge := func(w io.Writer, s seal) error {
		return qcow.Merge(ctx, w, draft.Chain, qcow.MergeOptions{
			Extensions: []qcow.Extension{{Type: sealExtension, Data: s[:]}, {Type: metadataExtension, Data: metadata}},
			Payloads:   payloads.list,
		})
	}
	// The seal comes first in the file and covers all of it, hence two passes.
	hash := sha256.New()
	if err := merge(hash, seal{}); err != nil {
		return cache.Blob{}, err
	}
	w, err := store.Create()
	if err != nil {
		return cache.Blob{}, err
	}
	defer w.Close()
	if err := merge(w, newSeal(key, cache.Digest(hash.Sum(nil)))); err != nil {
		return cache.Blob{}, err
	}
	blob, err := w.Commit()
	if err != nil {
		return cache.Blob{}, err
	}
	img := draft.Image
	return blob, errors.Join(flush(blob.Path, img.Kernel, img.Initramfs, img.Rootfs), store.Record(checkedKey(blob.Digest)))
}

// flush makes blobs survive a power cut, since a snapshot cannot be made again,
// and neither can every image.
func flush(blobs ...string) error {
	for _, path := range append(blobs, filepath.Dir(blobs[0])) {
		if err := syncPath(path); err != nil {
			return err
		}
	}
	return nil
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

type payloadList struct {
	list  []qcow.Payload
	files []*os.File
}

func (p *payloadList) collect(draft Draft, scratch string) error {
	img := draft.Image
	p.addBytes(imagefiles.Manifest, img.ManifestJSON)
	for _, document := range imagefiles.Documents(img) {
		p.addBytes(document.Name, *document.Data)
	}
	if draft.Metadata.Memory != nil {
		path := filepath.Join(scratch, memoryPayload)
		if err := compressTo(path, draft.WriteMemory); err != nil {
			return err
		}
		if err := p.addFile(memoryPayload, path); err != nil {
			return err
		}
	}
	if !draft.Metadata.Bundled {
		return nil
	}
	return errors.Join(p.addFile(kernelPayload, img.Kernel), p.addFile(initramfsPayload, img.Initramfs), p.addFile(rootfsPayload, img.Rootfs))
}

func (p *payloadList) addBytes(name string, data []byte) {
	if len(data) > 0 {
		p.list = append(p.list, qcow.Payload{Name: name, Source: bytes.NewReader(data), Size: int64(len(data))})
	}
}

func (p *payloadList) addFile(name, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	p.files = append(p.files, file)
	info, err := file.Stat()
	if err == nil {
		p.list = append(p.list, qcow.Payload{Name: name, Source: file, Size: info.Size()})
	}
	return err
}

func (p *payloadList) close() {
	for _, file := range p.files {
		file.Close()
	}
}

func compressTo(path string, write func(io.Writer) error) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	compressor, err := zstd.NewWriter(file, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return err
	}
	return errors.Join(write(compressor), compressor.Close())
}
