package alpine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/alpine/internal/install"
	"github.com/gondolin/gondolin/alpine/internal/meta"
	"github.com/gondolin/gondolin/alpine/internal/solver"
	"github.com/gondolin/gondolin/build/fstree"
	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/blame"
	"github.com/gondolin/gondolin/internal/suggest"
	"github.com/gondolin/gondolin/recipes"
)

// Resolve chooses the packages that "apk add" would install on base, which is
// nil, empty or an Alpine root. It fetches indexes but no package, except for
// alpine-keys where it needs one of Alpine's keys.
func Resolve(ctx context.Context, config Config, spec recipes.Alpine, base *fstree.Tree) (recipes.LockedAlpine, error) {
	r, err := newResolver(ctx, config, spec, base)
	if err != nil {
		return recipes.LockedAlpine{}, err
	}
	for i, entry := range spec.Packages {
		key := fmt.Sprintf("alpine.packages[%d]", i)
		if err := r.ask(ctx, entry, key); err != nil {
			return recipes.LockedAlpine{}, blame.At(key, err)
		}
	}
	choices, err := r.solve()
	if err != nil {
		return recipes.LockedAlpine{}, blame.At("alpine.packages", err)
	}
	lock := recipes.LockedAlpine{Release: r.release, World: meta.Strings(r.problem.World), Keys: r.lockedKeys(), Packages: []recipes.LockedAPK{}}
	for _, choice := range choices {
		if !choice.Installed {
			lock.Packages = append(lock.Packages, r.lock(choice))
		}
	}
	for _, p := range r.problem.Installed {
		if !slices.ContainsFunc(choices, func(c solver.Choice) bool { return c.Name == p.Name }) {
			lock.Remove = append(lock.Remove, p.Name)
		}
	}
	slices.Sort(lock.Remove)
	return lock, nil
}

// ResolvePackage chooses one package and none of its dependencies. The name may
// carry a version constraint or a tag. The spec's Packages are not looked at.
func ResolvePackage(ctx context.Context, config Config, spec recipes.Alpine, name string) (recipes.LockedAPK, error) {
	dep, err := meta.ParseDependency(name)
	if err != nil {
		return recipes.LockedAPK{}, err
	}
	r, err := newResolver(ctx, config, spec, nil)
	if err != nil {
		return recipes.LockedAPK{}, err
	}
	for _, repository := range r.listed {
		for _, p := range repository.Packages {
			p.Depends, p.InstallIf = nil, nil
		}
	}
	r.problem.World = []meta.Dependency{dep}
	choices, err := r.solve()
	if err != nil {
		return recipes.LockedAPK{}, err
	}
	if len(choices) == 0 {
		return recipes.LockedAPK{}, fmt.Errorf("%q names no package to install", name)
	}
	return r.lock(choices[0]), nil
}

type resolver struct {
	*catalogue
	release string
	problem solver.Problem
	askedAt map[string]string       // the recipe's key, by name
	local   map[string]cache.Digest // by checksum
}

func newResolver(ctx context.Context, config Config, spec recipes.Alpine, base *fstree.Tree) (*resolver, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	r := &resolver{problem: solver.Problem{Arch: string(config.Arch)}, askedAt: map[string]string{}, local: map[string]cache.Digest{}}
	trust, err := config.newTrust(spec)
	if err != nil {
		return nil, err
	}
	if base != nil {
		if err := errors.Join(r.startFrom(base), trust.addPinned(base)); err != nil {
			return nil, blame.At("alpine", err)
		}
	}
	if r.release, err = config.release(spec, base); err != nil {
		return nil, err
	}
	if r.catalogue, err = trust.openCatalogue(ctx, config.repositories(spec, r.release)); err != nil {
		return nil, err
	}
	r.problem.Repositories = r.listed
	return r, nil
}

// startFrom takes over the world and the packages of a base.
func (r *resolver) startFrom(base *fstree.Tree) error {
	db, err := install.ReadDatabase(base)
	if err != nil {
		return fmt.Errorf("the base's apk database is damaged: %w", err)
	}
	if !db.Exists {
		for range base.Root().Children() {
			return errors.New("the base is not Alpine: it has no /lib/apk/db/installed; use an Alpine base, or install packages with a run step")
		}
	}
	r.problem.World, r.problem.Installed = db.World, db.Packages()
	return nil
}

func isLocalFile(entry string) bool { return strings.HasSuffix(entry, ".apk") }

// ask adds an entry of the recipe's packages to the world.
func (r *resolver) ask(ctx context.Context, entry, key string) (err error) {
	var dep meta.Dependency
	if isLocalFile(entry) {
		dep, err = r.addFile(ctx, entry)
	} else {
		dep, err = meta.ParseDependency(entry)
	}
	if err != nil {
		return err
	}
	// apk would let the later of two entries for a name win. In a recipe both are meant.
	switch _, repeated := r.askedAt[dep.Name]; {
	case !repeated:
		r.problem.World = meta.AddToWorld(r.problem.World, dep)
	case !slices.Contains(r.problem.World, dep):
		last := slices.IndexFunc(r.problem.World, func(d meta.Dependency) bool { return d.Name == dep.Name })
		r.problem.World = slices.Insert(r.problem.World, last+1, dep)
	}
	r.askedAt[dep.Name] = key
	return nil
}

// addFile verifies a local package, and returns the constraint that only it meets.
func (r *resolver) addFile(ctx context.Context, name string) (meta.Dependency, error) {
	if strings.Contains(name, "://") {
		return meta.Dependency{}, errors.New("a package cannot be a URL; download it beside the recipe, or list its repository")
	}
	blob, err := r.download(ctx, cache.Download{URL: r.path(name)})
	if err != nil {
		return meta.Dependency{}, err
	}
	p, file, err := openPackage(blob)
	if err == nil {
		defer file.Close()
		err = r.verify(ctx, p, r.indexes)
	}
	if err != nil {
		return meta.Dependency{}, fmt.Errorf("refusing %s: %w", name, err)
	}
	r.problem.Files, r.local[p.Checksum] = append(r.problem.Files, p.Package), blob.Digest
	return meta.Dependency{Name: p.Name, Op: meta.SameFile, Version: p.Checksum}, nil
}

func (r *resolver) solve() ([]solver.Choice, error) {
	choices, err := solver.Solve(r.problem)
	refusal, ok := errors.AsType[*solver.Error](err)
	if !ok {
		return choices, err
	}
	if refusal.Unknown {
		err = r.unknown(refusal.Entry)
	}
	if key, asked := r.askedAt[refusal.Entry]; asked {
		err = blame.At(key, err)
	}
	return nil, err
}

func (r *resolver) unknown(name string) error {
	var names, places []string
	for i, repository := range r.listed {
		places = append(places, r.indexes[i].String())
		for _, p := range repository.Packages {
			names = append(names, p.Name)
			for _, provided := range p.Provides {
				if provided.Name == "cmd:"+name || strings.Contains(provided.Name, ":") == strings.Contains(name, ":") {
					names = append(names, provided.Name)
				}
			}
		}
	}
	if r.release != "" {
		places = []string{r.release + "/main", "community"}
	}
	hint := suggest.Hint(name, names)
	if slices.Contains(names, "cmd:"+name) {
		hint = fmt.Sprintf("; for the package that has that command, write %q", "cmd:"+name)
	}
	return fmt.Errorf("no package %q in %s%s", name, strings.Join(places, " or "), hint)
}

func (r *resolver) lock(c solver.Choice) recipes.LockedAPK {
	locked := recipes.LockedAPK{
		Name: c.Name, Version: c.Version, Tag: c.Tag, Checksum: c.Checksum, Digest: r.local[c.Checksum],
		Size: c.Size, BuildTime: c.BuildTime, License: c.License, Origin: c.Origin,
	}
	if locked.Digest.IsZero() {
		locked.Repository = r.indexes[c.Repository].id
	}
	return locked
}
