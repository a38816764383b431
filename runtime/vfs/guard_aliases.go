package vfs

import (
	"context"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/runtime/internal/background"
)

const (
	maxAliasSearch = 20_000 // entries
	maxAliases     = 256
)

// rules are a guard's patterns, and the other names that lead to the same files.
type rules struct {
	progress
	linked map[uint64]*pattern // by inode
}

func (r rules) linkedTo(attr Attr) *pattern {
	if attr.Links < 2 || attr.Mode.IsDir() {
		return nil
	}
	return r.linked[attr.Ino]
}

// aliasSearch finds second names that the host has given to guarded files, as
// when .git/hooks is a link to scripts/hooks. The guest can add none, so one
// search at the start is enough. It looks where the patterns spell out, and so
// never through a whole tree.
type aliasSearch struct {
	rules
	ctx      context.Context
	provider Provider
	kind     guardKind
	budget   int
	pending  []*pattern
	seen     map[string]bool
}

func findAliases(p Provider, kind guardKind, start progress) rules {
	s := aliasSearch{
		rules: rules{start, map[uint64]*pattern{}}, ctx: background.Mark(context.Background()),
		provider: p, kind: kind, budget: maxAliasSearch, seen: map[string]bool{},
	}
	s.search(".", start)
	for i := 0; i < len(s.pending) && i < maxAliases; i++ {
		var alone progress
		alone.add(position{pattern: s.pending[i]})
		s.add(position{pattern: s.pending[i]})
		s.search(".", alone)
	}
	return s.rules
}

func (s *aliasSearch) search(dir string, here progress) {
	if s.budget <= 0 {
		return
	}
	entries, _ := s.provider.ReadDir(s.ctx, dir) // What cannot be listed has no alias that we can know.
	for _, entry := range entries {
		name, at := join(dir, entry.Name), here.step(entry.Name)
		spelt := slices.DeleteFunc(slices.Clone(at.open), func(open position) bool { return !open.spelt() })
		if at.matched == nil && len(spelt) == 0 {
			continue
		}
		s.budget--
		switch {
		case entry.Mode.IsDir():
			// A hidden directory is often full of links to what is meant to be seen.
			if at.matched == nil || s.kind == protect {
				s.search(name, at)
			}
		case entry.Mode.Type() == fs.ModeSymlink && at.matched != nil:
			s.follow(name, position{pattern: at.matched, next: len(at.matched.elements)})
		case entry.Mode.Type() == fs.ModeSymlink:
			for _, open := range spelt {
				s.follow(name, open)
			}
		case entry.Links > 1 && at.matched != nil:
			s.linked[entry.Ino] = at.matched
		}
	}
}

// follow makes the rest of a pattern go on from where a link leads.
func (s *aliasSearch) follow(link string, rest position) {
	target, err := s.provider.Readlink(s.ctx, link)
	if err != nil || path.IsAbs(target) {
		return
	}
	target = path.Join(path.Dir(link), target)
	if !filepath.IsLocal(target) || target == "." {
		return
	}
	alias, err := parsePattern(Literal(target))
	if err != nil {
		return
	}
	alias.text, alias.elements = rest.pattern.text, append(alias.elements, rest.pattern.elements[rest.next:]...)
	if key := strings.Join(alias.elements, "/"); !s.seen[key] {
		s.seen[key] = true
		s.pending = append(s.pending, alias)
	}
}
