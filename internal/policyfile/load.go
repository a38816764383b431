package policyfile

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/internal/document"
	"github.com/gondolin/gondolin/internal/suggest"
)

// Format names whose format a file has.
type Format string

// The formats.
const (
	Gondolin  Format = "gondolin"
	OpenShell Format = "OpenShell"
	Clankie   Format = "clankie"
)

// Policy is a valid policy file.
type Policy struct {
	File
	Format Format
	// Path is absolute.
	Path string
	// Warnings name what was harmless to ignore.
	Warnings []string

	doc *document.Document
}

// Load reads and checks a policy, and reports all its faults at once. It reads no
// secret and runs no command.
func Load(path string) (*Policy, error) {
	doc, err := document.Read(path)
	if err != nil {
		return nil, err
	}
	return fromDocument(doc, path)
}

func fromDocument(doc *document.Document, path string) (_ *Policy, err error) {
	p := &Policy{doc: doc}
	if p.Path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	switch {
	case slices.ContainsFunc(openShellKeys, doc.Has):
		p.Format = OpenShell
		p.readOpenShell()
	case doc.Has("sandbox"):
		p.Format = Clankie
		p.readClankie()
	default:
		p.Format = Gondolin
		p.readOwn()
	}
	if err := doc.Err(); err != nil {
		return nil, err
	}
	return p, nil
}

// readOwn also meets the other formats' files whose telling key is misspelt.
func (p *Policy) readOwn() {
	foreign := append([]string{"sandbox"}, openShellKeys...)
	for _, unknown := range p.doc.DecodeLenient(&p.File) {
		key := strings.ReplaceAll(strings.ToLower(unknown.Key), "-", "_")
		if slices.Contains(foreign, key) {
			p.doc.Faultf(unknown.Key, "unknown key; did you mean %q?", key)
		} else {
			p.fault(unknown.Key, unknown.Err)
		}
	}
	p.check()
}

func (p *Policy) warn(key, text string) {
	p.Warnings = append(p.Warnings, p.doc.Fault(key, errors.New(text)).Error())
}

// choose puts a keyword in lower case, and checks that it is empty or one of the choices.
func (p *Policy) choose(key string, word *string, choices ...string) {
	if *word = strings.ToLower(strings.TrimSpace(*word)); *word != "" && !slices.Contains(choices, *word) {
		p.doc.Faultf(key, "%q is not one of %s%s", *word, strings.Join(choices, ", "), suggest.Hint(*word, choices))
	}
}

// hostPath resolves a path of the host that the file names.
func (p *Policy) hostPath(name string) string {
	if home, err := os.UserHomeDir(); err == nil && (name == "~" || strings.HasPrefix(name, "~/")) {
		return filepath.Join(home, name[1:])
	}
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(p.Path), name)
}
