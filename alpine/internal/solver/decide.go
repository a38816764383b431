package solver

import (
	"cmp"
	"slices"

	"github.com/gondolin/gondolin/alpine/internal/version"
)

func (s *solver) enqueue(n *name) {
	if !n.isOpen {
		n.isOpen = true
		s.open = append(s.open, n)
	}
}

// mostPressing returns the name to decide next, or nil. A name that leaves no
// choice comes first. Then packages' own names come before provided ones, which
// a package that is needed anyway may yet supply, and dependents before their
// dependencies, which they may yet constrain.
func (s *solver) mostPressing() *name {
	s.open = slices.DeleteFunc(s.open, func(n *name) bool { return n.decided })
	var best *name
	for _, n := range s.open {
		if n.forced && n.stage() != lastResort && !slices.ContainsFunc(n.dependents, undecided) {
			return n
		}
		if best == nil || cmp.Or(cmp.Compare(n.stage(), best.stage()), cmp.Compare(best.depth, n.depth)) < 0 {
			best = n
		}
	}
	return best
}

func undecided(c *candidate) bool { return !c.home.decided }

// stage says how long a name should wait for the others.
type stage int

const (
	ownName stage = iota
	ownAndProvidedName
	providedName
	lastResort // it can only be found absent, unless another decision supplies it
)

func (n *name) stage() stage {
	var own, provided, eligible bool
	for _, o := range n.offers {
		own, provided, eligible = own || o.home == n, provided || o.home != n, eligible || o.eligible()
	}
	switch {
	case !eligible, n.awaited && n.wanted == nil:
		return lastResort
	case !provided:
		return ownName
	case own:
		return ownAndProvidedName
	}
	return providedName
}

// eligible reports whether o may be picked for its name. A package that
// provides a name with neither version nor priority has to be asked for itself.
func (o offer) eligible() bool {
	return o.version != "" || o.ProviderPriority > 0 || o.home.wanted != nil
}

// decide gives n its best offer, or finds it absent.
func (s *solver) decide(n *name) error {
	var best offer
	for _, o := range n.offers {
		fit := o.eligible() && o.viable() && (n.wanted != nil || s.triggered(o.candidate) && o.permitted())
		if fit && (best.candidate == nil || prefer(o, best) > 0) {
			best = o
		}
	}
	switch {
	case best.candidate != nil && best.permitted():
		return s.take(best.candidate, n.wanted)
	case n.wanted != nil:
		return s.unmet(n.wanted)
	}
	s.settle(n, offer{})
	return nil
}

// prefer is positive if a is the better offer of a name.
func prefer(a, b offer) int {
	var keepInstalled, newerPackage int
	if a.home == b.home || a.version != "" || b.version != "" {
		keepInstalled = compareBool(a.installed, b.installed)
	}
	if a.home == b.home {
		newerPackage = version.Compare(a.Version, b.Version)
	}
	return cmp.Or(
		compareBool(a.assumed, b.assumed),
		compareBool(a.permitted(), b.permitted()),
		compareBool(a.listedIn&a.favoured != 0, b.listedIn&b.favoured != 0),
		keepInstalled,
		compareOffered(a.version, b.version),
		newerPackage,
		cmp.Compare(a.ProviderPriority, b.ProviderPriority),
		compareBool(a.installed, b.installed),
		cmp.Compare(b.repository, a.repository),
	)
}

// compareOffered finds neither better where one has no version.
func compareOffered(a, b string) int {
	if a == "" || b == "" {
		return 0
	}
	return version.Compare(a, b)
}

func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// take makes c part of the solution, under all of its names.
func (s *solver) take(c *candidate, cause *demand) error {
	for n, o := range s.offersOf(c) {
		switch {
		case !n.decided && n.wanted != nil && cause == nil && n.stage() == lastResort:
			return s.unmet(n.wanted) // coming in by install_if is not being asked for
		case !n.decided:
			s.settle(n, o)
		case n.winner.version != "" || o.version != "":
			return s.clash(c, n, cause)
		}
	}
	for _, dep := range c.Depends {
		s.demand(&demand{dep, c, cause})
	}
	return nil
}

func (s *solver) settle(n *name, winner offer) {
	n.decided, n.winner = true, winner
	for _, o := range n.offers {
		if o.candidate != winner.candidate && (o.version != "" || winner.version != "") {
			s.exclude(o.candidate, &exclusion{rival: winner.candidate, over: n, demand: n.wanted})
		}
	}
	s.touchDependents(n)
	for _, watcher := range n.watchers {
		s.touch(watcher.home)
	}
}
