// Package solver chooses the packages that apk would choose for a world, in the
// order in which apk would install them.
//
// It alternates two phases until no name is open. Narrowing draws the
// conclusions that hold whichever provider wins. Deciding then gives the most
// pressing name its best provider. Like apk it never takes a decision back: a
// search would solve some worlds that apk refuses, and the guest's own apk would
// then find its world broken.
package solver

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gondolin/gondolin/alpine/internal/meta"
)

// Repository is the content of an index. A tagged one is used only for the
// world's NAME@TAG entries and what they need.
type Repository struct {
	Tag      string
	Packages []*meta.Package
}

// Problem is a world, and the packages to meet it with.
type Problem struct {
	Arch  string
	World []meta.Dependency
	// Repositories are in order of preference.
	Repositories []Repository
	// Installed packages are kept where the world allows it.
	Installed []*meta.Package
	// Files are packages outside any repository.
	Files []*meta.Package
}

// NoRepository is the Repository of a choice that no index lists.
const NoRepository = -1

// Choice is a package of the solution.
type Choice struct {
	*meta.Package
	// Repository is the position of the first repository that has the package.
	Repository int
	Tag        string
	Installed  bool
}

type solver struct {
	universe
	stale []*name // to be narrowed
	open  []*name // to be decided
}

// Solve returns all packages of the finished system in install order. A world
// that cannot be met gives an [*Error].
func Solve(problem Problem) ([]Choice, error) {
	s := new(solver)
	if err := s.load(problem); err != nil {
		return nil, err
	}
	world := slices.SortedStableFunc(slices.Values(problem.World), func(a, b meta.Dependency) int {
		return cmp.Compare(a.Name, b.Name)
	})
	for _, dep := range world {
		if err := s.checkKnown(dep); err != nil {
			return nil, err
		}
		if !dep.Conflict {
			s.explore(s.name(dep.Name))
		}
	}
	for _, dep := range world {
		s.demand(&demand{Dependency: dep})
	}
	for {
		s.narrowAll()
		n := s.mostPressing()
		if n == nil {
			return s.order(world)
		}
		if err := s.decide(n); err != nil {
			return nil, err
		}
	}
}

// checkKnown refuses an entry of the world that names what does not exist.
func (s *solver) checkKnown(dep meta.Dependency) error {
	switch {
	case !slices.Contains(s.tags, dep.Tag):
		return &Error{Entry: dep.Name, text: fmt.Sprintf("no repository has the tag of %s; list one as \"@%s URL\"", dep, dep.Tag)}
	case !dep.Conflict && len(s.name(dep.Name).offers) == 0:
		return &Error{Entry: dep.Name, Unknown: true, text: fmt.Sprintf("no package %q", dep.Name)}
	}
	return nil
}
