package meta

import (
	"fmt"
	"strings"

	"github.com/gondolin/gondolin/alpine/internal/version"
)

// Op is the set of comparison results that a dependency accepts. The zero Op
// accepts any version.
type Op uint8

// The parts of an operator.
const (
	Less Op = 1 << iota
	Greater
	Equal
	Prefix // "~": the version starts with these parts

	// SameFile, "><", compares checksums and not versions.
	SameFile = Less | Greater
)

// opSigns has the sign of each part, in the order of their bits.
const opSigns = "<>=~"

func (op Op) String() string {
	if op == SameFile {
		return "><"
	}
	var text []byte
	for i := range len(opSigns) {
		if op&(1<<i) != 0 {
			text = append(text, opSigns[i])
		}
	}
	return string(text)
}

// Dependency is a constraint, [!]name[@tag][op version]. A provided name has the same form.
type Dependency struct {
	Name     string
	Tag      string // of a repository; only the world may have one
	Version  string
	Op       Op
	Conflict bool
}

// ParseDependency reads one constraint.
func ParseDependency(text string) (Dependency, error) {
	d, ok := splitDependency(text)
	if !ok || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' }) {
		return d, fmt.Errorf("%q is not a package or constraint; write NAME, NAME>=1.2, NAME~1.2, NAME@TAG or !NAME", text)
	}
	return d, nil
}

// splitDependency returns what it could read even if the whole is not valid.
func splitDependency(text string) (d Dependency, valid bool) {
	d.Name, d.Conflict = strings.CutPrefix(text, "!")
	valid = true
	if i := strings.IndexAny(d.Name, opSigns); i >= 0 {
		d.Name, d.Version = d.Name[:i], d.Name[i:]
		for d.Version != "" && strings.IndexByte(opSigns, d.Version[0]) >= 0 {
			d.Op |= 1 << strings.IndexByte(opSigns, d.Version[0])
			d.Version = d.Version[1:]
		}
		valid, _ = version.Check(d.Version)
		valid = valid || d.Op == SameFile && strings.HasPrefix(d.Version, "Q")
	}
	var tagged bool
	d.Name, d.Tag, tagged = strings.Cut(d.Name, "@")
	return d, valid && d.Name != "" && tagged == (d.Tag != "")
}

// appendList adds a package's own space-separated constraints, and reports whether all were valid.
func appendList(list []Dependency, text string) ([]Dependency, bool) {
	if list == nil {
		list = make([]Dependency, 0, strings.Count(text, " ")+1)
	}
	allValid := true
	for word := range strings.FieldsSeq(text) {
		d, valid := splitDependency(word)
		allValid = allValid && valid && d.Tag == ""
		list = append(list, d)
	}
	return list, allValid
}

func (d Dependency) String() string {
	text := d.Name
	if d.Conflict {
		text = "!" + text
	}
	if d.Tag != "" {
		text += "@" + d.Tag
	}
	return text + d.Op.String() + d.Version
}

// Matches reports whether p, which offers d's name at the given version, is
// what d describes. It leaves Conflict aside. A name that is provided without a
// version matches no comparison.
func (d Dependency) Matches(p *Package, offered string) bool {
	switch {
	case d.Op == 0:
		return true
	case d.Op == SameFile:
		return p.Checksum == d.Version
	case offered == "":
		return false
	}
	compare := version.Compare
	if d.Op&Prefix != 0 {
		compare = version.ComparePrefix
	}
	return d.Op&[...]Op{Less, Equal | Prefix, Greater}[compare(offered, d.Version)+1] != 0
}

// Strings returns each constraint as text.
func Strings(list []Dependency) []string {
	words := make([]string, len(list))
	for i, d := range list {
		words[i] = d.String()
	}
	return words
}
