package solver

import (
	"slices"

	"github.com/gondolin/gondolin/alpine/internal/meta"
)

// demand is a constraint that the solution has to meet.
type demand struct {
	meta.Dependency
	by    *candidate // nil for the world
	cause *demand    // what brought that package in; nil if its install_if did
}

// admits reports whether a constraint of by allows o to be installed. A package
// may conflict with a name that it provides, so as to be its only provider.
func admits(dep meta.Dependency, by *candidate, o offer) bool {
	if o.candidate == nil {
		return dep.Conflict
	}
	return dep.Conflict && o.candidate == by || dep.Matches(o.Package, o.version) != dep.Conflict
}

// demand rules out what d does not admit, and passes the right to tagged
// repositories on to the rest.
func (s *solver) demand(d *demand) {
	n := s.name(d.Name)
	if !d.Conflict && n.wanted == nil {
		n.wanted = d
		s.touch(n)
		s.touchDependents(n)
	}
	for _, o := range n.offers {
		switch {
		case !admits(d.Dependency, d.by, o):
			s.exclude(o.candidate, &exclusion{demand: d})
		case d.by != nil:
			o.allowed |= d.by.allowed
		default:
			o.favoured = s.tag(d.Tag)
			o.allowed |= o.favoured
		}
	}
}

func (s *solver) exclude(c *candidate, why *exclusion) {
	if !c.viable() {
		return
	}
	c.excluded = why
	for n := range s.offersOf(c) {
		s.touch(n)
		s.touchDependents(n)
	}
}

// touch has n narrowed again, since something that bears on it has changed.
func (s *solver) touch(n *name) {
	if n.explored && !n.decided && !n.isStale {
		n.isStale = true
		s.stale = append(s.stale, n)
	}
}

func (s *solver) touchDependents(n *name) {
	for _, c := range n.dependents {
		for other := range s.offersOf(c) {
			s.touch(other)
		}
	}
}

func (s *solver) narrowAll() {
	for len(s.stale) > 0 {
		n := s.stale[0]
		s.stale, n.isStale = s.stale[1:], false
		if !n.decided {
			s.narrow(n)
		}
	}
}

// narrow drops the offers of n that have become impossible and, if n is wanted,
// demands what the remaining ones have in common.
func (s *solver) narrow(n *name) {
	var viable []offer
	for _, o := range n.offers {
		if !o.viable() {
			continue
		}
		if i := slices.IndexFunc(o.Depends, func(dep meta.Dependency) bool { return !s.possible(dep, o.candidate) }); i >= 0 {
			s.exclude(o.candidate, &exclusion{unmet: &o.Depends[i]})
			continue
		}
		viable = append(viable, o)
		if s.triggered(o.candidate) {
			s.enqueue(n)
		}
	}
	if n.wanted == nil {
		return
	}
	s.enqueue(n)
	n.forced = len(viable) == 0 || len(viable) == 1 && viable[0].permitted()
	if len(viable) > 0 {
		s.demandCommon(n, viable)
		s.excludeRivals(n, viable)
	}
}

// possible reports whether a dependency of c can still be met.
func (s *solver) possible(dep meta.Dependency, c *candidate) bool {
	n := s.name(dep.Name)
	switch {
	case n.decided:
		return admits(dep, c, n.winner)
	case dep.Conflict && n.wanted == nil:
		return true
	}
	return slices.ContainsFunc(n.offers, func(o offer) bool { return o.viable() && admits(dep, c, o) })
}

// demandCommon demands the names that every viable offer of n depends on. Only
// a sole offer's versions are binding.
func (s *solver) demandCommon(n *name, viable []offer) {
	for _, o := range viable {
		o.assumed = true
	}
	first := viable[0].candidate
	for _, dep := range first.Depends {
		lacks := func(o offer) bool {
			return !slices.ContainsFunc(o.Depends, func(d meta.Dependency) bool { return d.Name == dep.Name && !d.Conflict })
		}
		switch {
		case slices.ContainsFunc(viable, lacks):
		case len(viable) == 1:
			s.demand(&demand{dep, first, n.wanted})
		case s.name(dep.Name).wanted == nil:
			s.demand(&demand{meta.Dependency{Name: dep.Name}, first, n.wanted})
		}
	}
}

// excludeRivals rules out the packages that could not be installed beside any
// viable offer of n, because all of those claim a name that the rival claims too.
func (s *solver) excludeRivals(n *name, viable []offer) {
	for shared := range s.offersOf(viable[0].candidate) {
		if shared == n || len(shared.offers) == 1 {
			continue
		}
		claims := slices.DeleteFunc(slices.Clone(shared.offers), func(o offer) bool { return !among(viable, o.candidate) })
		if slices.ContainsFunc(viable, func(o offer) bool { return !among(claims, o.candidate) }) {
			continue
		}
		mayShare := slices.ContainsFunc(claims, func(o offer) bool { return o.version == "" })
		for _, o := range shared.offers {
			if !among(viable, o.candidate) && (o.version != "" || !mayShare) {
				s.exclude(o.candidate, &exclusion{rival: viable[0].candidate, over: shared, demand: n.wanted})
			}
		}
	}
}

func among(offers []offer, c *candidate) bool {
	return slices.ContainsFunc(offers, func(o offer) bool { return o.candidate == c })
}

// triggered reports whether all of c's install_if conditions have come true.
// If so, c may draw on the repositories of the packages that meet them.
func (s *solver) triggered(c *candidate) bool {
	met, allowed := len(c.InstallIf) > 0, c.allowed
	for _, condition := range c.InstallIf {
		switch n := s.name(condition.Name); {
		case !n.decided:
			met = false
			if condition.Conflict {
				n.awaited = true
				s.enqueue(n)
			}
		case !admits(condition, c, n.winner):
			return false
		case n.winner.candidate != nil:
			allowed |= n.winner.allowed
		}
	}
	if met {
		c.allowed = allowed
	}
	return met
}
