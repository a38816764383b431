// Package debian reads Debian's signed archive, and unpacks packages into a tree
// without running their maintainer scripts.
//
// Trust runs from a keyring to a suite's InRelease, from there to its indexes,
// and from those to each package. No mirror is built in: it comes from the
// recipe, or from the apt configuration of the base or the host.
package debian

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/gondolin/gondolin/build/fstree"
	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/blame"
	"github.com/gondolin/gondolin/recipes"
)

const packagesKey = "debian.packages"

var (
	// essentials make a usable /bin/sh. No package declares that it needs them.
	essentials = []string{"base-files", "dash", "findutils", "grep", "gzip", "mawk", "sed"}
	// comforts bring certificates, a UTF-8 locale and terminal descriptions to a
	// root that has no base, if the archive has them.
	comforts = []string{"ca-certificates", "libc-bin", "ncurses-base"}
)

// Config says how to reach the archive. Store and Arch must be set.
type Config struct {
	Store *cache.Store
	Arch  image.Arch
	// Dir is where the recipe's relative paths start.
	Dir string
	// Host is the root whose apt configuration is the last resort. Default: /.
	Host     string
	Client   *http.Client
	Offline  bool
	Progress cache.Progress
	Log      *slog.Logger
}

func (c Config) log() *slog.Logger { return cmp.Or(c.Log, slog.New(slog.DiscardHandler)) }

func (c Config) path(name string) string {
	return (&recipes.Recipe{Dir: c.Dir}).Path(name)
}

func (c Config) download(ctx context.Context, d cache.Download) (cache.Blob, error) {
	d.Client, d.Offline, d.Progress = c.Client, c.Offline, c.Progress
	return c.Store.Download(ctx, d)
}

// Resolve chooses the packages that spec needs on top of base, which may be nil.
func Resolve(ctx context.Context, cfg Config, spec recipes.Debian, base *fstree.Tree) (recipes.LockedDebian, error) {
	var lock recipes.LockedDebian
	installed, err := readDatabase(cmp.Or(base, fstree.New()))
	if err != nil {
		return lock, err
	}
	c, err := loadCatalog(ctx, cfg, spec, base)
	if err != nil {
		return lock, err
	}
	c.addTable(installed.table(cfg.Arch.GoName()), nil)

	var wanted []*need
	want := func(key string, r relation) {
		n := c.need(nil, []relation{r})
		n.key, wanted = key, append(wanted, n)
	}
	for i, text := range spec.Packages {
		key := fmt.Sprintf("%s[%d]", packagesKey, i)
		r, err := parseRelation(text)
		if err != nil {
			return lock, blame.At(key, err)
		}
		want(key, r)
	}
	for _, name := range slices.Concat(essentials, comforts) {
		if slices.Contains(essentials, name) || len(installed) == 0 && len(c.byName[name]) > 0 {
			want("debian", relation{name: name})
		}
	}
	chosen, err := solve(c, wanted)
	if err != nil {
		return lock, err
	}
	lock.Suite, _ = splitSuite(c.suites[0])
	lock.Packages = make([]recipes.LockedDeb, len(chosen))
	for i, p := range chosen {
		if lock.Packages[i], err = p.locked(); err != nil {
			return lock, err
		}
		lock.Built = max(lock.Built, p.from.date.Unix())
	}
	return lock, nil
}

func (c *candidate) locked() (recipes.LockedDeb, error) {
	digest, digestErr := cache.ParseDigest(c.field(columnDigest))
	size, sizeErr := strconv.ParseInt(c.field(columnSize), 10, 64)
	if digestErr != nil || sizeErr != nil || !filepath.IsLocal(c.field(columnPath)) {
		return recipes.LockedDeb{}, fmt.Errorf("the index of %s gives %s no valid SHA256, Size and Filename", c.from.source, c)
	}
	return recipes.LockedDeb{
		Name: c.name, Version: c.version(), Architecture: c.field(columnArchitecture),
		Suite: c.from.name, Path: c.field(columnPath), Digest: digest, Size: size,
	}, nil
}
