package kernel

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gondolin/gondolin/build/fstree"
	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/blame"
)

// InstallModules puts the modules that the recipe lists under kernel.modules,
// and those that they need, into tree's /lib/modules, with the indexes that
// modprobe reads. With none listed it does nothing.
func (k *Kernel) InstallModules(ctx context.Context, tree *fstree.Tree) error {
	if len(k.wanted) == 0 {
		return nil
	}
	blobs, err := k.store.Do(ctx, cache.NewKey("kernel-modules/1", k.lock, k.wanted), func() ([]cache.Blob, error) {
		blob, err := k.packModules(ctx)
		return []cache.Blob{blob}, err
	})
	if err != nil {
		return blame.At("kernel.modules", err)
	}
	for entry, err := range fstree.ReadTar(ctx, blobs[0].Path) {
		if err == nil && entry.Node != nil {
			if entry.Node.IsDir() {
				continue // The root's own /lib keeps its metadata.
			}
			entry.Node.ModTime = time.Time{}
		}
		if err == nil {
			err = tree.Add(entry)
		}
		if err != nil {
			return fmt.Errorf("installing kernel modules: %w", err)
		}
	}
	return nil
}

func (k *Kernel) packModules(ctx context.Context) (cache.Blob, error) {
	c, err := k.open(ctx)
	if err != nil {
		return cache.Blob{}, err
	}
	if c.release == "" {
		return cache.Blob{}, fmt.Errorf("%s comes without modules; use a kernel's package", k.lock.Name)
	}
	names := k.wanted
	if slices.Equal(names, []string{"all"}) {
		names = slices.Sorted(maps.Keys(c.modules.paths))
	}
	tree, err := c.modules.subset(names, "/lib/modules/"+c.release)
	if err != nil {
		return cache.Blob{}, err
	}
	w, err := k.store.Create()
	if err != nil {
		return cache.Blob{}, err
	}
	defer w.Close()
	if err := tree.WriteTar(ctx, w); err != nil {
		return cache.Blob{}, err
	}
	return w.Commit()
}

// subset returns a tree whose dir holds the closure of names, as depmod would leave it.
func (s *moduleSet) subset(names []string, dir string) (*fstree.Tree, error) {
	names, err := s.closure(names)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	lists, err := s.depmod(names)
	if err != nil {
		return nil, err
	}
	tree := fstree.New()
	files := []string{"modules.builtin", "modules.builtin.modinfo", "modules.order"}
	for _, name := range names {
		files = append(files, s.paths[name])
	}
	for _, file := range files {
		if node, missing := s.tree.Stat(path.Join(s.dir, file)); missing == nil {
			err = errors.Join(err, tree.Put(path.Join(dir, file), &fstree.Node{Mode: 0o644, Content: node.Content}))
		}
	}
	for file, data := range lists {
		err = errors.Join(err, tree.WriteFile(path.Join(dir, file), data, 0o644))
	}
	return tree, err
}

// depmod returns the text lists that busybox's modprobe reads, and the binary
// ones that kmod's does.
func (s *moduleSet) depmod(names []string) (map[string][]byte, error) {
	var dep, alias, softdep []byte
	var depIndex, aliasIndex, builtinIndex, empty trie
	for _, name := range names {
		line := s.paths[name] + ":"
		for _, needed := range slices.Backward(s.hardClosure(name, map[string]bool{name: true})) {
			line += " " + s.paths[needed]
		}
		dep = fmt.Appendln(dep, line)
		depIndex.insert(name, line)
		info, err := s.info(name)
		if err != nil {
			return nil, err
		}
		for _, pattern := range info.aliases {
			alias = fmt.Appendln(alias, "alias", pattern, name)
			aliasIndex.insert(normaliseAlias(pattern), name)
		}
		if len(info.softdep) > 0 {
			softdep = fmt.Appendln(softdep, "softdep", name, strings.Join(info.softdep, " "))
		}
	}
	for name := range s.builtin {
		builtinIndex.insert(name, "")
	}
	return map[string][]byte{
		"modules.dep": dep, "modules.dep.bin": depIndex.encode(),
		"modules.alias": alias, "modules.alias.bin": aliasIndex.encode(),
		"modules.softdep": softdep, "modules.builtin.bin": builtinIndex.encode(),
		"modules.symbols.bin": empty.encode(), "modules.builtin.alias.bin": empty.encode(),
	}, nil
}

// hardClosure returns what a module links against, in load order. It follows
// [moduleSet.closure], which has read every module concerned.
func (s *moduleSet) hardClosure(name string, seen map[string]bool) (order []string) {
	for _, needed := range s.infos[name].depends {
		if !seen[needed] && !s.builtin[needed] {
			seen[needed] = true
			order = append(append(order, s.hardClosure(needed, seen)...), needed)
		}
	}
	return order
}

// normaliseAlias leaves the dash in a range such as [0-2].
func normaliseAlias(pattern string) string {
	inRange := false
	return strings.Map(func(r rune) rune {
		if inRange = r == '[' || inRange && r != ']'; r == '-' && !inRange {
			return '_'
		}
		return r
	}, pattern)
}
