package solver

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/alpine/internal/meta"
)

// maxExplanationLines keeps the refusal of a much-provided name readable.
const maxExplanationLines = 30

// Error says why a world cannot be met.
type Error struct {
	// Entry is the name in the world that led to the fault, if one did.
	Entry string
	// Unknown is set when no package has or provides that name.
	Unknown bool

	text string
}

func (e *Error) Error() string { return e.text }

// exclusion is the reason why a package cannot be installed. It is one of:
// a text; an unmet dependency of its own; a name over which a rival has won,
// for a demand if known; or just a demand that does not admit it.
type exclusion struct {
	text   string
	unmet  *meta.Dependency
	over   *name
	rival  *candidate
	demand *demand
}

func because(text string) *exclusion { return &exclusion{text: text} }

// chain shows how the world leads to d: "world -> curl-8.5.0-r0 -> so:libz.so.1".
func (d *demand) chain() string {
	links := []string{d.String()}
	for ; d != nil && d.by != nil; d = d.cause {
		links = append(links, d.by.String())
		if d.cause == nil {
			links = append(links, "install_if "+strings.Join(meta.Strings(d.by.InstallIf), " "))
		}
	}
	if d != nil {
		links = append(links, "world")
	}
	slices.Reverse(links)
	return strings.Join(links, " -> ")
}

// failure blames the entry of the world that d's chain starts at.
func failure(d *demand, lines ...string) *Error {
	if len(lines) > maxExplanationLines {
		lines = append(lines[:maxExplanationLines], "  ...")
	}
	e := &Error{text: strings.Join(lines, "\n")}
	for ; d != nil; d = d.cause {
		if d.by == nil {
			e.Entry = d.Name
		}
	}
	return e
}

// unmet explains why no offer is left for d.
func (s *solver) unmet(d *demand) *Error {
	x := explanation{solver: s, shown: map[*name]bool{}}
	x.lines = []string{fmt.Sprintf("cannot install %s (%s):", d.Name, d.chain())}
	x.offers(d.Dependency, nil, "  ")
	return failure(d, x.lines...)
}

// broken explains a demand that came too late to sway the decision on its name.
func (s *solver) broken(d *demand) *Error {
	n := s.name(d.Name)
	if n.winner.candidate == nil {
		return s.unmet(d)
	}
	return failure(d, fmt.Sprintf("%s%s is ruled out by %s", n.winner.candidate, wantedFor(n.wanted), d.chain()))
}

// clash explains why c cannot have a name that has been decided.
func (s *solver) clash(c *candidate, n *name, cause *demand) *Error {
	if n.winner.candidate == c {
		return failure(cause, fmt.Sprintf("%s%s conflicts with itself: it claims the name %s twice", c, wantedFor(cause), n.text))
	}
	return failure(cause, fmt.Sprintf("%s%s %s", c, wantedFor(cause), rivalry(c, &exclusion{over: n, rival: n.winner.candidate, demand: n.wanted})))
}

func wantedFor(d *demand) string {
	if d == nil {
		return ""
	}
	return " (" + d.chain() + ")"
}

func rivalry(c *candidate, why *exclusion) string {
	if why.rival == nil {
		return fmt.Sprintf("provides %s, which had to be left out", why.over.text)
	}
	cause := why.demand
	if cause == nil {
		cause = why.rival.home.wanted
	}
	if why.rival.home == c.home {
		return fmt.Sprintf("cannot be installed beside %s%s", why.rival, wantedFor(cause))
	}
	return fmt.Sprintf("conflicts with %s%s: both provide %s", why.rival, wantedFor(cause), why.over.text)
}

// presence says why n is part of the solution.
func (n *name) presence() string {
	if n.wanted == nil && n.winner.candidate != nil {
		return fmt.Sprintf("%s%s provides that", n.winner.candidate, wantedFor(n.winner.home.wanted))
	}
	return n.text + " is needed" + wantedFor(n.wanted)
}

type explanation struct {
	*solver
	shown map[*name]bool
	lines []string
}

// offers says what is wrong with each offer for a dependency of by.
func (x *explanation) offers(dep meta.Dependency, by *candidate, indent string) {
	say := func(format string, args ...any) { x.lines = append(x.lines, indent+fmt.Sprintf(format, args...)) }
	n := x.name(dep.Name)
	if x.shown[n] || len(x.lines) > maxExplanationLines {
		say("as above")
		return
	}
	x.shown[n] = true
	if len(n.offers) == 0 {
		say("no repository has %s; add the one that does", n.text)
	}
	for _, o := range n.offers {
		switch why := o.excluded; {
		case by != nil && !admits(dep, by, o):
			say("%s does not fit that", o.candidate)
		case why == nil && !o.eligible():
			say("%s provides it, but only when asked for by name; add %s to the packages", o.candidate, o.Name)
		case why == nil && !o.permitted():
			tag := x.tags[slices.IndexFunc(x.tags, func(tag string) bool { return o.listedIn&x.tag(tag) != 0 })]
			say("%s is only in the repository tagged @%s; ask for %s@%s", o.candidate, tag, o.Name, tag)
		case why == nil:
		case why.text != "":
			say("%s %s", o.candidate, why.text)
		case why.unmet != nil && why.unmet.Conflict:
			say("%s has the conflict %s, but %s", o.candidate, why.unmet, x.name(why.unmet.Name).presence())
		case why.unmet != nil:
			say("%s needs %s:", o.candidate, why.unmet)
			x.offers(*why.unmet, o.candidate, indent+"  ")
		case why.over != nil:
			say("%s %s", o.candidate, rivalry(o.candidate, why))
		default:
			say("%s is ruled out by %s", o.candidate, why.demand.chain())
		}
	}
}
