package install

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/alpine/internal/meta"
	"github.com/gondolin/gondolin/build/fstree"
)

// owner is the database's entry for a file.
type owner struct {
	pkg  *installed
	dir  *directory
	file *file
}

func ownersOf(db *Database) map[string]owner {
	owners := map[string]owner{}
	for _, p := range db.packages {
		for _, dir := range p.dirs {
			for _, f := range dir.files {
				owners[path.Join(dir.path, f.name)] = owner{p, dir, f}
			}
		}
	}
	return owners
}

// placeFile gives p a file, unless another package has the better right to it.
// Configuration that someone has changed stays, and gets NAME.apk-new beside it.
func (t *transaction) placeFile(p *installed, dir *directory, base string, content unpacked) error {
	t.touch(dir.path)
	name := path.Join(dir.path, base)
	var recorded string
	if old, owned := t.owners[name]; owned {
		if takes, err := t.mayTake(name, p, old.pkg); !takes {
			return err
		}
		recorded = old.file.checksum
		old.dir.files = slices.DeleteFunc(old.dir.files, func(f *file) bool { return f == old.file })
	}
	f := &file{name: base, acl: aclOf(content.node), checksum: content.checksum}
	dir.files, t.owners[name] = append(dir.files, f), owner{p, dir, f}

	switch current, changed, err := t.localChange(name, recorded); {
	case err != nil:
		return err
	case changed && current == content.checksum:
		return nil
	case changed:
		name += ".apk-new"
	}
	return t.tree.Put(name, content.node)
}

// mayTake settles two packages' claims to one file.
func (t *transaction) mayTake(name string, newcomer, holder *installed) (bool, error) {
	if newcomer.Name == holder.Name || newcomer.Origin != "" && newcomer.Origin == holder.Origin || slices.Contains(t.Remove, holder.Name) {
		return true, nil
	}
	ours, theirs := claim(newcomer, holder), claim(holder, newcomer)
	if ours < 0 && theirs < 0 {
		return false, fmt.Errorf("%s already belongs to %s, and neither package replaces the other; leave one of them out", name, holder)
	}
	return ours >= theirs, nil
}

// claim returns the priority with which p replaces other's files, or -1.
func claim(p, other *installed) int64 {
	if slices.ContainsFunc(p.Replaces, func(d meta.Dependency) bool { return d.Name == other.Name && d.Matches(other.Package, other.Version) }) {
		return p.ReplacesPriority
	}
	return -1
}

func (t *transaction) deleteFile(dir *directory, f *file) error {
	name := path.Join(dir.path, f.name)
	delete(t.owners, name)
	if _, changed, err := t.localChange(name, f.checksum); err != nil || changed {
		return err
	}
	// The path may lead through a link to what is now another package's, or be a directory by now.
	if node, err := t.tree.Lookup(name); err != nil || node.IsDir() {
		return nil
	}
	if parent, err := t.tree.RealPath(dir.path); err == nil && t.owners[path.Join(parent, f.name)].pkg != nil {
		return nil
	}
	return t.tree.Remove(name)
}

// localChange reports whether name is a protected file that is not as the
// database recorded it, and if so gives its checksum.
func (t *transaction) localChange(name, recorded string) (current string, changed bool, err error) {
	if !t.protected.covers(path.Dir(name)) {
		return "", false, nil
	}
	node, err := t.tree.Lookup(name)
	if err != nil {
		return "", false, nil
	}
	current, err = checksumOf(node)
	return current, current != recorded, err
}

// protection lists patterns of directories whose files are configuration. Of
// the rules for a directory, or else for the nearest one above it, the last counts.
type protection []protectionRule

type protectionRule struct {
	pattern string
	protect bool
}

func readProtection(tree *fstree.Tree) protection {
	const listDir = "/etc/apk/protected_paths.d"
	rules := protection{{"/etc", true}}
	for _, name := range namesIn(tree, listDir) {
		text, _ := tree.ReadFile(path.Join(listDir, name))
		for line := range strings.Lines(string(text)) {
			if line = strings.TrimSpace(line); path.Ext(name) == ".list" && line != "" && line[0] != '#' {
				rules = append(rules, protectionRule{path.Join("/", strings.TrimLeft(line, "+-@!")), line[0] != '-'})
			}
		}
	}
	return rules
}

func (p protection) covers(dir string) bool {
	for ; dir != "/"; dir = path.Dir(dir) {
		for _, rule := range slices.Backward(p) {
			if matched, _ := path.Match(rule.pattern, dir); matched {
				return rule.protect
			}
		}
	}
	return false
}

// namesIn lists a directory that need not exist.
func namesIn(tree *fstree.Tree, dir string) (names []string) {
	if node, err := tree.Stat(dir); err == nil {
		for name := range node.Children() {
			names = append(names, name)
		}
	}
	return names
}
