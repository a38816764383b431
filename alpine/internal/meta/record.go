package meta

import (
	"fmt"
	"iter"
	"strconv"
	"strings"
)

// maxRecords is some forty times what Alpine's largest repository holds.
const maxRecords = 1 << 20

// Records yields the paragraphs of an index or database, without their final newline.
func Records(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for record := range strings.SplitSeq(text, "\n\n") {
			if record = strings.Trim(record, "\n"); record != "" && !yield(record) {
				return
			}
		}
	}
}

// ParseRecord reads one paragraph of "X:value" lines.
func ParseRecord(record string) (*Package, error) {
	p := new(Package)
	for line := range strings.SplitSeq(record, "\n") {
		if len(line) < 2 || line[1] != ':' {
			return nil, fmt.Errorf("the line %.60q is not a field", line)
		}
		if err := p.set(line[0], line[2:]); err != nil {
			return nil, fmt.Errorf("field %c of %.100q: %w", line[0], p.Name, err)
		}
	}
	return p, p.check()
}

// ParseIndex reads the text of an APKINDEX.
func ParseIndex(text string) ([]*Package, error) {
	var packages []*Package
	for record := range Records(text) {
		p, err := ParseRecord(record)
		if err != nil {
			return nil, err
		}
		if packages = append(packages, p); len(packages) > maxRecords {
			return nil, fmt.Errorf("more than %d packages are listed", maxRecords)
		}
	}
	return packages, nil
}

// Record returns the lines that open p's paragraph in the installed database.
func (p *Package) Record() string {
	var out strings.Builder
	always := func(letter, value string) { out.WriteString(letter + ":" + value + "\n") }
	ifSet := func(letter, value string) {
		if value != "" {
			always(letter, value)
		}
	}
	number := func(letter string, n int64) {
		if n != 0 {
			always(letter, strconv.FormatInt(n, 10))
		}
	}
	list := func(letter string, list []Dependency) { ifSet(letter, strings.Join(Strings(list), " ")) }

	always("C", p.Checksum)
	always("P", p.Name)
	always("V", p.Version)
	ifSet("A", p.Arch)
	always("S", strconv.FormatInt(p.Size, 10))
	always("I", strconv.FormatInt(p.InstalledSize, 10))
	always("T", p.Description)
	always("U", p.URL)
	always("L", p.License)
	ifSet("o", p.Origin)
	ifSet("m", p.Maintainer)
	number("t", p.BuildTime)
	ifSet("c", p.Commit)
	number("k", p.ProviderPriority)
	list("D", p.Depends)
	list("p", p.Provides)
	list("i", p.InstallIf)
	list("r", p.Replaces)
	number("q", p.ReplacesPriority)
	ifSet("s", p.Tag)
	return out.String()
}
