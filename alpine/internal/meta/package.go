// Package meta reads and writes what apk knows about a package: the records of
// an index or of the installed database, and a package's own .PKGINFO.
package meta

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Package is a package's description.
type Package struct {
	Name, Version, Arch string
	// Checksum identifies the package: "Q1" and the base64 SHA-1 of its control section.
	Checksum                                              string
	Description, URL, License, Origin, Maintainer, Commit string
	Size, InstalledSize, BuildTime                        int64

	Depends, Provides, InstallIf []Dependency
	ProviderPriority             int64
	// Unreadable is set when a dependency is in a form that apk does not know.
	Unreadable bool

	// An index does not have these.
	Replaces         []Dependency
	ReplacesPriority int64
	Triggers         []string // patterns of directories
	DataHash         string   // the hex SHA-256 of the data section
	Tag              string   // of the repository that it was installed from
}

// String returns NAME-VERSION.
func (p *Package) String() string { return p.Name + "-" + p.Version }

// FileName returns the name that the package has in a repository.
func (p *Package) FileName() string { return p.String() + ".apk" }

// set stores a field by the letter that records use, and passes over unknown ones.
func (p *Package) set(letter byte, value string) (err error) {
	var valid bool
	switch letter {
	case 'C':
		p.Checksum = NormalChecksum(value)
	case 'P':
		p.Name = value
	case 'V':
		p.Version = value
	case 'A':
		p.Arch = value
	case 'T':
		p.Description = value
	case 'U':
		p.URL = value
	case 'L':
		p.License = value
	case 'o':
		p.Origin = value
	case 'm':
		p.Maintainer = value
	case 'c':
		p.Commit = value
	case 's':
		p.Tag = value
	case 'S':
		p.Size, err = parseNumber(value)
	case 'I':
		p.InstalledSize, err = parseNumber(value)
	case 't':
		p.BuildTime, err = parseNumber(value)
	case 'k':
		p.ProviderPriority, err = parseNumber(value)
	case 'q':
		p.ReplacesPriority, err = parseNumber(value)
	case 'D':
		p.Depends, valid = appendList(p.Depends, value)
		p.Unreadable = p.Unreadable || !valid
	case 'p':
		p.Provides, _ = appendList(p.Provides, value) // upstreams' odd versions are common here, and harmless
	case 'i':
		p.InstallIf, _ = appendList(p.InstallIf, value)
	case 'r':
		p.Replaces, _ = appendList(p.Replaces, value)
	}
	return err
}

func parseNumber(text string) (int64, error) {
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil && text != "" {
		return 0, fmt.Errorf("%.40q is not a number", text)
	}
	return int64(n), nil
}

// check refuses a name or version that could not be part of a file name or URL.
func (p *Package) check() error {
	if p.Name == "" || p.Version == "" {
		return errors.New("a package has no name or no version")
	}
	unfit := func(r rune) bool { return r <= ' ' || r == '/' || r == '\\' || r == '?' || r == '#' || r == '%' }
	if strings.ContainsFunc(p.Name, unfit) || strings.ContainsFunc(p.Version, unfit) {
		return fmt.Errorf("%.100q is not a valid package name and version", p.String())
	}
	return nil
}

var infoLetters = map[string]byte{
	"pkgname": 'P', "pkgver": 'V', "arch": 'A', "pkgdesc": 'T', "url": 'U', "license": 'L', "origin": 'o',
	"maintainer": 'm', "commit": 'c', "size": 'I', "builddate": 't', "provider_priority": 'k',
	"replaces_priority": 'q', "depend": 'D', "provides": 'p', "install_if": 'i', "replaces": 'r',
}

// ParseInfo reads a .PKGINFO file, which has neither Checksum nor Size.
func ParseInfo(text string) (*Package, error) {
	p := new(Package)
	for line := range strings.SplitSeq(text, "\n") {
		switch key, value, _ := strings.Cut(line, " = "); key {
		case "triggers":
			p.Triggers = append(p.Triggers, strings.Fields(value)...)
		case "datahash":
			p.DataHash = value
		default:
			if err := p.set(infoLetters[key], value); err != nil {
				return nil, fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	return p, p.check()
}
