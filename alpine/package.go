package alpine

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/gondolin/gondolin/alpine/internal/archive"
	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/recipes"
)

// FetchPackage returns a locked package's verified files as an uncompressed
// tar, from the store if they are there.
func FetchPackage(ctx context.Context, config Config, spec recipes.Alpine, locked recipes.LockedAPK) (cache.Blob, error) {
	if err := config.check(); err != nil {
		return cache.Blob{}, err
	}
	_, data, err := config.fetch(ctx, spec, locked)
	return data, err
}

// ReadPackage is [FetchPackage] for an .apk file that the caller has reason to
// trust, such as a known digest. It does not look at signatures.
func ReadPackage(ctx context.Context, store *cache.Store, apk cache.Blob) (cache.Blob, error) {
	blobs, err := store.Do(ctx, cache.NewKey("local/apk-data/1", apk.Digest), func() ([]cache.Blob, error) {
		p, file, err := openPackage(apk)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		data, err := unpack(ctx, store, p)
		return []cache.Blob{data}, err
	})
	if err != nil {
		return cache.Blob{}, err
	}
	return blobs[0], nil
}

// openPackage reads the front of an .apk file, which stays open for the rest.
func openPackage(apk cache.Blob) (*archive.Package, io.Closer, error) {
	file, err := os.Open(apk.Path)
	if err != nil {
		return nil, nil, err
	}
	p, err := archive.OpenPackage(io.NewSectionReader(file, 0, apk.Size))
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return p, file, nil
}

func unpack(ctx context.Context, store *cache.Store, p *archive.Package) (cache.Blob, error) {
	w, err := store.Create()
	if err != nil {
		return cache.Blob{}, err
	}
	defer w.Close()
	if err := p.Unpack(ctx, w); err != nil {
		return cache.Blob{}, err
	}
	return w.Commit()
}
