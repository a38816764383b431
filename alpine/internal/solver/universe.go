package solver

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gondolin/gondolin/alpine/internal/meta"
)

// tagSet has a bit for each of the universe's tags.
type tagSet uint64

const untagged tagSet = 1

const maxTags = 64

// candidate is a package, with what is known about it so far.
type candidate struct {
	*meta.Package
	home       *name
	repository int
	installed  bool

	listedIn tagSet // the tags of the repositories that have it
	allowed  tagSet // the tags that those who want it may draw on
	favoured tagSet // the tag under which the world asks for it

	explored bool
	depth    int        // the length of its longest chain of dependencies
	excluded *exclusion // why it cannot be installed, if so
	// assumed is set once its dependencies have been counted on.
	assumed bool
}

func (c *candidate) viable() bool { return c.excluded == nil }

// permitted reports whether c may be taken from where it is.
func (c *candidate) permitted() bool { return c.installed || c.listedIn&c.allowed != 0 }

// offer is a package's claim to a name: its own, or one that it provides.
type offer struct {
	*candidate
	// version is the name's, and empty where the package provides it without
	// one. Only such offers of one name can be installed together.
	version string
}

// name is something that can be depended on.
type name struct {
	text   string
	offers []offer
	// watchers have this name among their install_if conditions.
	watchers []*candidate
	// dependents are the explored packages that depend on, or conflict with, this name.
	dependents []*candidate

	explored bool
	depth    int
	wanted   *demand // the first that asked for it
	// awaited is set when an install_if condition needs to know that it is absent.
	awaited bool
	// forced is set when it is wanted and has just one viable offer.
	forced          bool
	isStale, isOpen bool

	decided bool
	winner  offer // without a candidate if the name is absent
}

type universe struct {
	arch       string
	names      map[string]*name
	tags       []string
	byChecksum map[string]*candidate
}

func (u *universe) name(text string) *name {
	n := u.names[text]
	if n == nil {
		n = &name{text: text}
		u.names[text] = n
	}
	return n
}

func (u *universe) tag(text string) tagSet {
	if !slices.Contains(u.tags, text) {
		u.tags = append(u.tags, text)
	}
	return 1 << slices.Index(u.tags, text)
}

func (u *universe) load(problem Problem) error {
	count := 0
	for _, repository := range problem.Repositories {
		count += len(repository.Packages)
	}
	*u = universe{arch: problem.Arch, names: make(map[string]*name, 3*count), tags: []string{""}, byChecksum: make(map[string]*candidate, count)}
	for _, p := range problem.Installed {
		u.add(p, p.Tag).installed = true
	}
	for _, p := range problem.Files {
		u.add(p, "")
	}
	for i, repository := range problem.Repositories {
		for _, p := range repository.Packages {
			if c := u.add(p, repository.Tag); c.repository == NoRepository {
				c.repository = i
			}
		}
	}
	if len(u.tags) > maxTags {
		return fmt.Errorf("the repositories have %d different tags; the limit is %d", len(u.tags)-1, maxTags-1)
	}
	return nil
}

// add enters a package, once however many repositories list it.
func (u *universe) add(p *meta.Package, tag string) *candidate {
	if c := u.byChecksum[p.Checksum]; c != nil {
		c.listedIn |= u.tag(tag)
		return c
	}
	c := &candidate{Package: p, home: u.name(p.Name), repository: NoRepository, listedIn: u.tag(tag), allowed: untagged, favoured: untagged}
	if p.Checksum != "" {
		u.byChecksum[p.Checksum] = c
	}
	for n, o := range u.offersOf(c) {
		n.offers = append(n.offers, o)
	}
	for _, condition := range p.InstallIf {
		n := u.name(condition.Name)
		n.watchers = append(n.watchers, c)
	}
	return c
}

// offersOf yields every name that c answers to, its own first.
func (u *universe) offersOf(c *candidate) func(func(*name, offer) bool) {
	return func(yield func(*name, offer) bool) {
		if !yield(c.home, offer{c, c.Version}) {
			return
		}
		for _, provided := range c.Provides {
			if !yield(u.name(provided.Name), offer{c, provided.Version}) {
				return
			}
		}
	}
}

// explore prepares n and all that choosing it could bring in. The rest of the
// universe, which is most of it, is never looked at again.
func (u *universe) explore(n *name) {
	if n.explored {
		return
	}
	n.explored = true
	for _, o := range n.offers {
		u.exploreDependencies(o.candidate)
		n.depth = max(n.depth, o.depth)
	}
	slices.SortStableFunc(n.watchers, func(a, b *candidate) int { return cmp.Compare(a.Name, b.Name) })
	for _, watcher := range n.watchers {
		u.explore(watcher.home)
	}
	for _, o := range n.offers {
		for other := range u.offersOf(o.candidate) {
			u.explore(other)
		}
	}
}

func (u *universe) exploreDependencies(c *candidate) {
	if c.explored {
		return
	}
	c.explored = true
	switch {
	case c.Unreadable:
		c.excluded = because("has a dependency in a form that apk cannot read")
	case !c.installed && !slices.Contains([]string{"", "noarch", "all", u.arch}, c.Arch):
		c.excluded = because("is built for " + c.Arch + ", not " + u.arch)
	}
	for _, dep := range c.Depends {
		n := u.name(dep.Name)
		n.dependents = append(n.dependents, c)
		u.explore(n)
		c.depth = max(c.depth, n.depth+1)
	}
}
