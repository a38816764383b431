package alpine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/gondolin/gondolin/alpine/internal/archive"
	"github.com/gondolin/gondolin/alpine/internal/meta"
	"github.com/gondolin/gondolin/alpine/internal/solver"
	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/blame"
	"github.com/gondolin/gondolin/internal/fetch"
)

const (
	indexFile         = "APKINDEX.tar.gz"
	maxIndexFileBytes = 64 << 20
)

// index is a repository with its list of packages.
type index struct {
	repository
	archive.Index
	packages func() ([]*meta.Package, error)
}

// catalogue is the verified content of a recipe's repositories.
type catalogue struct {
	*trust
	indexes []*index
	listed  []solver.Repository
}

func (t *trust) openCatalogue(ctx context.Context, repositories []repository) (*catalogue, error) {
	c := &catalogue{trust: t, indexes: make([]*index, len(repositories)), listed: make([]solver.Repository, len(repositories))}
	err := eachAtOnce(repositories, func(i int, r repository) (err error) {
		c.indexes[i], err = t.openIndex(ctx, r)
		return blame.At(r.key, err)
	})
	if err != nil {
		return nil, err
	}
	for _, x := range c.indexes {
		if err := t.verify(ctx, x, c.indexes); err != nil {
			return nil, blame.At(x.key, t.refuseIndex(x.repository, err))
		}
	}
	return c, eachAtOnce(c.indexes, func(i int, x *index) error {
		packages, err := x.packages()
		c.listed[i] = solver.Repository{Tag: x.tag, Packages: packages}
		return blame.At(x.key, t.refuseIndex(x.repository, err))
	})
}

func (c Config) openIndex(ctx context.Context, r repository) (*index, error) {
	address := r.file(string(c.Arch), indexFile)
	blob, err := c.download(ctx, cache.Download{URL: address, Name: r.String() + " index", MaxSize: maxIndexFileBytes})
	switch {
	case errors.Is(err, fs.ErrNotExist) && r.isOwn():
		return nil, fmt.Errorf("there is no %s; a repository is the folder or URL above %s/%s", fetch.Redact(address), c.Arch, indexFile)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no %s; check alpine.version, and that the mirror is the URL above the vX.Y folders", fetch.Redact(address))
	case err != nil:
		return nil, r.unreachable(ctx, err)
	}
	data, err := blob.Bytes()
	if err != nil {
		return nil, err
	}
	opened, err := archive.OpenIndex(sectionOf(data))
	return &index{r, opened, sync.OnceValues(opened.Packages)}, c.refuseIndex(r, err)
}

func (c Config) refuseIndex(r repository, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("refusing %s: %w", fetch.Redact(r.file(string(c.Arch), indexFile)), err)
}

func sectionOf(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// eachAtOnce works on all items in parallel. Of several errors it returns the
// first item's, so that the message does not depend on timing.
func eachAtOnce[T any](items []T, work func(int, T) error) error {
	errs := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(parallelDownloads)
	for i, item := range items {
		group.Go(func() error {
			errs[i] = work(i, item)
			return errs[i]
		})
	}
	if group.Wait() == nil {
		return nil
	}
	return cmp.Or(errs...)
}
