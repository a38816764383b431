package solver

import (
	"math/bits"
	"slices"

	"github.com/gondolin/gondolin/alpine/internal/meta"
)

// sequence lists the decided packages that the world leads to: each after its
// dependencies, and one with install_if as soon as its conditions are reached.
// It checks every constraint on the way, so no wrong solution can get out.
type sequence struct {
	*solver
	visited map[*candidate]bool
	reached map[*name]bool
	choices []Choice
}

func (s *solver) order(world []meta.Dependency) ([]Choice, error) {
	q := sequence{solver: s, visited: map[*candidate]bool{}, reached: map[*name]bool{}}
	for _, dep := range world {
		if err := q.follow(&demand{Dependency: dep}); err != nil {
			return nil, err
		}
	}
	return q.choices, nil
}

func (q *sequence) follow(d *demand) error {
	winner := q.name(d.Name).winner
	switch {
	case !admits(d.Dependency, d.by, winner):
		return q.broken(d)
	case winner.candidate == nil:
		return nil
	}
	return q.visit(winner.candidate, d)
}

func (q *sequence) visit(c *candidate, cause *demand) error {
	if q.visited[c] {
		return nil
	}
	q.visited[c] = true
	for n := range q.offersOf(c) {
		q.reached[n] = true
	}
	for _, dep := range c.Depends {
		if err := q.follow(&demand{dep, c, cause}); err != nil {
			return err
		}
	}
	choice := Choice{Package: c.Package, Repository: c.repository, Installed: c.installed}
	if usable := c.listedIn & c.allowed; usable != 0 {
		choice.Tag = q.tags[bits.TrailingZeros64(uint64(usable))]
	}
	q.choices = append(q.choices, choice)

	for n := range q.offersOf(c) {
		for _, watcher := range n.watchers {
			if watcher.home.winner.candidate != watcher || slices.ContainsFunc(watcher.InstallIf, q.pending) {
				continue
			}
			if err := q.visit(watcher, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// pending reports whether an install_if condition is not met by the packages reached so far.
func (q *sequence) pending(condition meta.Dependency) bool {
	n := q.name(condition.Name)
	return !condition.Conflict && !q.reached[n] || !admits(condition, nil, n.winner)
}
