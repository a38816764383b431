package build

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/fetch"
	"github.com/gondolin/gondolin/recipes"
)

// hostFiles are the source of a copy step, frozen in the store. The archive
// holds names, bytes, link targets and the executable bit, and nothing that
// depends on a umask, an owner or the time of a checkout.
type hostFiles struct {
	archive  cache.Blob
	isFolder bool
}

// readHostFiles opens no file if all are as they were at an earlier build.
func (j job) readHostFiles(ctx context.Context, spec recipes.Copy) (hostFiles, error) {
	started := time.Now()
	listing, err := j.listSource(ctx, spec)
	if err != nil {
		return hostFiles{}, err
	}
	pack := func() ([]cache.Blob, error) {
		archive, err := j.packFiles(ctx, listing.files)
		return []cache.Blob{archive}, err
	}
	var archives []cache.Blob
	if j.Check || !listing.settled(started) {
		archives, err = pack()
	} else {
		archives, err = j.memoize(ctx, cache.NewKey("local/copy/1", listing.digest()), pack)
	}
	if err != nil {
		return hostFiles{}, err
	}
	return hostFiles{archives[0], listing.isFolder}, nil
}

func (j job) packFiles(ctx context.Context, files []hostFile) (cache.Blob, error) {
	blob, err := j.Store.Create()
	if err != nil {
		return cache.Blob{}, err
	}
	defer blob.Close()
	archive, buffer := tar.NewWriter(blob), make([]byte, 256<<10)
	for _, file := range files {
		if err := file.pack(ctx, archive, buffer); err != nil {
			return cache.Blob{}, err
		}
	}
	if err := archive.Close(); err != nil {
		return cache.Blob{}, err
	}
	return blob.Commit()
}

func (f hostFile) pack(ctx context.Context, archive *tar.Writer, buffer []byte) (err error) {
	// The GNU format takes any bytes as a name, and any size.
	header := &tar.Header{Name: f.name, Mode: 0o755, Format: tar.FormatGNU}
	switch {
	case f.isDir():
		header.Typeflag = tar.TypeDir
		return archive.WriteHeader(header)
	case f.isSymlink():
		header.Typeflag, header.Mode = tar.TypeSymlink, 0o777
		if header.Linkname, err = os.Readlink(f.path); err != nil {
			return err
		}
		return archive.WriteHeader(header)
	case f.stat.Mode&0o100 == 0:
		header.Mode = 0o644
	}
	header.Typeflag, header.Size = tar.TypeReg, f.stat.Size
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	content, err := os.Open(f.path)
	if err != nil {
		return fmt.Errorf("%w; make it readable, or list it under exclude", err)
	}
	defer content.Close()
	n, err := io.CopyBuffer(archive, fetch.Cancellable(ctx, content), buffer)
	if errors.Is(err, tar.ErrWriteTooLong) || err == nil && n != f.stat.Size {
		return fmt.Errorf("%s changed while it was read; build again once it is complete, or list it under exclude", f.path)
	}
	return err
}
