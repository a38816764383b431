// Package imagearchive carries an image in one file, to a machine with no network.
//
// An archive is a tar file of an output folder, behind an index that gives the
// image's ID, its tag and aliases, and the digests of the documents that the ID
// does not cover.
package imagearchive

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"time"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/cache/image"
)

const (
	formatVersion = 1
	indexName     = "gondolin-image.json"
	manifestName  = "manifest.json"
)

type index struct {
	Version   int                     `json:"version"`
	ID        cache.Digest            `json:"id"`
	Tag       string                  `json:"tag,omitempty"`
	Aliases   []string                `json:"aliases,omitempty"`
	Documents map[string]cache.Digest `json:"documents,omitempty"`
}

type document struct {
	name string
	data *[]byte
}

func documents(img *image.Image) []document {
	return []document{{"sbom.spdx.json", &img.SBOM}, {"recipe.json", &img.Recipe}, {"lock.json", &img.Lock}}
}

type asset struct {
	image.Asset
	name string
	path *string
}

func assets(img *image.Image) []asset {
	m := img.Manifest
	return []asset{
		{m.Kernel, "kernel", &img.Kernel},
		{m.Initramfs, "initramfs", &img.Initramfs},
		{m.Rootfs, "rootfs." + string(m.Disk.Format), &img.Rootfs},
	}
}

// Write writes img as an archive. The tag, which may be empty, is what the image
// will be called where it is imported.
func Write(ctx context.Context, w io.Writer, img *image.Image, tag string) error {
	contents := index{Version: formatVersion, ID: img.ID, Tag: tag, Aliases: img.Aliases, Documents: map[string]cache.Digest{}}
	var encoded []byte
	small := []document{{indexName, &encoded}, {manifestName, &img.ManifestJSON}}
	for _, d := range documents(img) {
		if *d.data != nil {
			contents.Documents[d.name], small = cache.DigestOf(*d.data), append(small, d)
		}
	}
	encoded, err := json.Marshal(contents)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	for _, d := range small {
		if err := AddMember(ctx, archive, d.name, int64(len(*d.data)), bytes.NewReader(*d.data)); err != nil {
			return err
		}
	}
	for _, a := range assets(img) {
		if err := AddFile(ctx, archive, a.name, a.Size, *a.path); err != nil {
			return err
		}
	}
	return archive.Close()
}

// AddFile is [AddMember] for the content of a host file.
func AddFile(ctx context.Context, archive *tar.Writer, name string, size int64, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return AddMember(ctx, archive, name, size, file)
}

// AddMember adds a regular file whose header says nothing of this host or day.
func AddMember(ctx context.Context, archive *tar.Writer, name string, size int64, content io.Reader) error {
	const stride = 16 << 20 // between looks at ctx
	err := archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644, ModTime: time.Unix(0, 0)})
	for ; err == nil && size > 0; size -= stride {
		if err = context.Cause(ctx); err == nil {
			_, err = io.CopyN(archive, content, min(size, stride))
		}
	}
	return err
}
