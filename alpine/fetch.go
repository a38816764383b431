package alpine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/gondolin/gondolin/alpine/internal/archive"
	"github.com/gondolin/gondolin/alpine/internal/install"
	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/fetch"
	"github.com/gondolin/gondolin/recipes"
)

const (
	parallelDownloads = 8
	// signatureSlack lets a package be signed anew without its index changing.
	signatureSlack = 64 << 10
)

// Package is a package whose files have been checked against its description.
type Package struct {
	Info
	// Data is an uncompressed tar of its files.
	Data cache.Blob
}

// FetchPackage returns a locked package, from the store if it is there.
func FetchPackage(ctx context.Context, config Config, spec recipes.Alpine, locked recipes.LockedAPK) (*Package, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	p, data, err := config.fetch(ctx, spec, locked)
	if err != nil {
		return nil, err
	}
	return &Package{infoOf(p.Package), data}, nil
}

// ReadPackage unpacks an .apk file that the caller has reason to trust, such as
// a known digest. It does not look at signatures.
func ReadPackage(ctx context.Context, store *cache.Store, apk cache.Blob) (*Package, error) {
	p, file, err := openPackage(apk)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	blobs, err := store.Do(ctx, cache.NewKey("local/apk-data/1", apk.Digest), func() ([]cache.Blob, error) {
		data, err := unpack(ctx, store, p)
		return []cache.Blob{data}, err
	})
	if err != nil {
		return nil, err
	}
	return &Package{infoOf(p.Package), blobs[0]}, nil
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

// fetch returns a locked package and its files. The store keeps the control
// section and the unpacked data under the checksum.
func (c Config) fetch(ctx context.Context, spec recipes.Alpine, locked recipes.LockedAPK) (install.Package, cache.Blob, error) {
	blobs, err := c.Store.Do(ctx, cache.NewKey("apk/1", locked.Checksum), func() ([]cache.Blob, error) {
		apk, source, err := c.obtain(ctx, spec, locked)
		if err != nil {
			return nil, err
		}
		blobs, err := c.verifyAndSplit(ctx, apk, locked)
		if err != nil && ctx.Err() == nil {
			err = fmt.Errorf("refusing %s: %w", source, err)
		}
		return blobs, err
	})
	if err != nil {
		return install.Package{}, cache.Blob{}, err
	}
	p, file, err := openPackage(blobs[0])
	if err != nil {
		return install.Package{}, cache.Blob{}, err
	}
	defer file.Close()
	if p.Name != locked.Name || p.Version != locked.Version {
		return install.Package{}, cache.Blob{}, fmt.Errorf("%s-%s is listed with the checksum of %s; build with --update", locked.Name, locked.Version, p.Package)
	}
	p.Size, p.Tag = locked.Size, locked.Tag
	if p.Arch == "noarch" && locked.Repository != "" {
		p.Arch = string(c.Arch) // as Alpine's indexes have it
	}
	return install.Package{Package: p.Package, Scripts: p.Scripts, Data: blobs[1].Path}, blobs[1], nil
}

func (c Config) verifyAndSplit(ctx context.Context, apk cache.Blob, locked recipes.LockedAPK) ([]cache.Blob, error) {
	p, file, err := openPackage(apk)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if p.Checksum != locked.Checksum {
		return nil, fmt.Errorf("its checksum is %s, but the signed index gave %s; if the package was rebuilt, build with --update", p.Checksum, locked.Checksum)
	}
	data, err := unpack(ctx, c.Store, p)
	if err != nil {
		return nil, err
	}
	control, err := c.Store.Put(ctx, p.Control())
	return []cache.Blob{control, data}, err
}

// obtain brings a locked package's file into the store, and says where it came from.
func (c Config) obtain(ctx context.Context, spec recipes.Alpine, locked recipes.LockedAPK) (apk cache.Blob, source string, err error) {
	name := locked.Name + "-" + locked.Version + ".apk"
	if locked.Repository == "" {
		apk, err = c.localFile(ctx, spec, locked)
		return apk, name, err
	}
	r, err := c.repositoryOf(spec, locked)
	if err != nil {
		return apk, "", err
	}
	address := r.file(string(c.Arch), name)
	apk, err = c.download(ctx, cache.Download{URL: address, MaxSize: locked.Size + signatureSlack})
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s is neither in %s nor in the cache; repositories drop old versions, so build with --update to take the current one", name, r)
	}
	return apk, fetch.Redact(address), r.unreachable(ctx, err)
}

// localFile finds the one of the recipe's .apk files that was locked.
func (c Config) localFile(ctx context.Context, spec recipes.Alpine, locked recipes.LockedAPK) (cache.Blob, error) {
	for _, entry := range spec.Packages {
		if isLocalFile(entry) {
			if blob, err := c.download(ctx, cache.Download{URL: c.path(entry), Digest: locked.Digest}); err == nil {
				return blob, nil
			}
		}
	}
	return cache.Blob{}, cmp.Or(ctx.Err(), fmt.Errorf("the .apk file that held %s-%s has changed or is gone; build with --update", locked.Name, locked.Version))
}
