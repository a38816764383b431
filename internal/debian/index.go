package debian

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"sync"

	"github.com/gondolin/gondolin/build/fstree"
	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/recipes"
)

const maxIndex = 1 << 30

// loadCatalog reads every source that the keyring signs, and skips the others.
func loadCatalog(ctx context.Context, cfg Config, spec recipes.Debian, base *fstree.Tree) (*catalog, error) {
	a, err := findArchive(cfg, spec, base)
	if err != nil {
		return nil, err
	}
	type result struct {
		release *release
		tables  []cache.Blob
		err     error
	}
	results := make([]result, len(a.sources))
	var fetching sync.WaitGroup
	for i, s := range a.sources {
		fetching.Go(func() {
			r := &results[i]
			if r.release, r.err = fetchRelease(ctx, cfg, s, a.keys); r.err == nil {
				r.tables, r.err = r.release.tables(ctx, cfg)
			}
		})
	}
	fetching.Wait()

	c := newCatalog()
	var skipped []error
	for i, r := range results {
		if r.err != nil {
			err := fmt.Errorf("reading Debian's %s: %w", a.sources[i], r.err)
			if r.release != nil && !errors.Is(err, errNoIndex) || ctx.Err() != nil || !a.maySkip(a.sources[i], err) {
				return nil, err
			}
			cfg.log().Debug("skipping an apt source", "reason", err)
			skipped = append(skipped, err)
			continue
		}
		for _, table := range r.tables {
			text, err := table.Bytes()
			if err != nil {
				return nil, err
			}
			c.addTable(string(text), r.release)
		}
		if !slices.Contains(c.suites, r.release.name) {
			c.suites = append(c.suites, r.release.name)
		}
	}
	if len(c.suites) == 0 {
		return nil, errors.Join(skipped...)
	}
	return c, nil
}

// maySkip keeps a source that is Debian's by its name from dropping out through
// a fault, since the build would quietly lose security updates.
func (a *archive) maySkip(s source, err error) bool {
	base, _ := splitSuite(s.suite)
	wanted, _ := splitSuite(a.suite)
	absent := errors.Is(err, fs.ErrNotExist) || errors.Is(err, cache.ErrOffline)
	return errors.Is(err, errForeignSigner) || errors.Is(err, errNoIndex) || s.optional && absent ||
		base != wanted && s.signedBy == "" && !slices.Contains(rollingNames, base)
}

var errNoIndex = errors.New("it has no packages for this architecture")

// tables returns the release's indexes in their parsed form.
func (r *release) tables(ctx context.Context, cfg Config) (tables []cache.Blob, _ error) {
	components := r.source.components
	if components == nil {
		if components = r.components; len(components) == 0 || slices.ContainsFunc(components, func(name string) bool { return path.Base(name) == "main" }) {
			components = []string{"main"}
		}
	}
	for _, component := range components {
		table, err := r.table(ctx, cfg, component+"/binary-"+cfg.Arch.GoName()+"/Packages")
		if err == nil {
			tables = append(tables, table)
		} else if !errors.Is(err, errNoIndex) {
			return nil, err
		}
	}
	if len(tables) == 0 {
		return nil, fmt.Errorf("%w, %s", errNoIndex, cfg.Arch.GoName())
	}
	return tables, nil
}

// table prefers gzip: it is a third larger than xz, and inflates six times as fast.
// A release lists forms that the mirror does not hold, so each is tried.
func (r *release) table(ctx context.Context, cfg Config, name string) (cache.Blob, error) {
	forms := slices.DeleteFunc([]string{name + ".gz", name + ".xz", name}, func(form string) bool { return r.files[form].digest.IsZero() })
	if len(forms) == 0 {
		return cache.Blob{}, errNoIndex
	}
	blobs, err := cfg.Store.Do(ctx, cache.NewKey("debian-index/1", r.files[forms[0]].digest), func() ([]cache.Blob, error) {
		var err error
		for _, form := range forms {
			var index cache.Blob
			if index, err = r.download(ctx, cfg, form); err == nil {
				table, err := parseIndex(ctx, cfg.Store, index, form)
				return []cache.Blob{table}, err
			} else if !errors.Is(err, fs.ErrNotExist) {
				break
			}
		}
		return nil, err
	})
	if err != nil {
		return cache.Blob{}, fmt.Errorf("%s: %w", name, err)
	}
	return blobs[0], nil
}

// download asks by hash first, which still works while a mirror is being updated.
func (r *release) download(ctx context.Context, cfg Config, name string) (cache.Blob, error) {
	file := r.files[name]
	d := cache.Download{Digest: file.digest, Name: r.name + " " + name, MaxSize: file.size}
	if r.byHash {
		d.URL = r.source.url(path.Dir(name) + "/by-hash/SHA256/" + file.digest.Hex())
		if blob, err := cfg.download(ctx, d); !errors.Is(err, fs.ErrNotExist) {
			return blob, err
		}
	}
	d.URL = r.source.url(name)
	return cfg.download(ctx, d)
}

func parseIndex(ctx context.Context, store *cache.Store, index cache.Blob, name string) (cache.Blob, error) {
	file, err := os.Open(index.Path)
	if err != nil {
		return cache.Blob{}, err
	}
	defer file.Close()
	table, err := store.Create()
	if err != nil {
		return cache.Blob{}, err
	}
	defer table.Close()
	text, pipe := io.Pipe()
	defer text.Close()
	go func() {
		pipe.CloseWithError(expand(ctx, pipe, io.NewSectionReader(file, 0, index.Size), name, maxIndex))
	}()
	if err := writeTable(table, text); err != nil {
		return cache.Blob{}, err
	}
	return table.Commit()
}
