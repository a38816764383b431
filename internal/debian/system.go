package debian

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/gondolin/gondolin/build/fstree"
)

// hostSystem is a folder of the host, normally its root.
type hostSystem string

func (h hostSystem) readFile(name string) ([]byte, error) {
	return os.ReadFile(filepath.Join(string(h), name))
}

func (h hostSystem) list(dir string) (names []string) {
	entries, _ := os.ReadDir(filepath.Join(string(h), dir))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (hostSystem) mayName(mirror string) bool {
	return isWebAddress(mirror) || strings.HasPrefix(mirror, "file:")
}

func isWebAddress(mirror string) bool {
	return strings.HasPrefix(mirror, "http://") || strings.HasPrefix(mirror, "https://")
}

type treeSystem struct{ *fstree.Tree }

// mayName keeps a base, which may be a stranger's, from the host's files.
func (treeSystem) mayName(mirror string) bool { return isWebAddress(mirror) }

func (t treeSystem) readFile(name string) ([]byte, error) { return t.ReadFile(name) }

func (t treeSystem) list(dir string) (names []string) {
	if node, err := t.Stat(dir); err == nil {
		for name := range node.Children() {
			names = append(names, name)
		}
	}
	return names
}

func (t treeSystem) has(name string) bool {
	_, err := t.Lookup(name)
	return err == nil
}

// text returns a file's content, or nothing.
func (t treeSystem) text(name string) string {
	data, _ := t.ReadFile(name)
	return string(data)
}
