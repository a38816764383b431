package install

import (
	"cmp"
	"fmt"

	"github.com/gondolin/gondolin/build/fstree"
)

// directories returns what the packages together want of each directory: the
// lowest owner wins, and of one owner's modes only the bits that all allow.
func (db *Database) directories() map[string]acl {
	merged := map[string]acl{}
	for _, p := range db.packages {
		for _, dir := range p.dirs {
			have, known := merged[dir.path]
			switch order := cmp.Or(cmp.Compare(dir.acl.uid, have.uid), cmp.Compare(dir.acl.gid, have.gid)); {
			case !known, order < 0:
				have = dir.acl
			case order == 0:
				have.mode &= dir.acl.mode
			}
			merged[dir.path] = have
		}
	}
	return merged
}

// makeDirectory creates a directory that is missing. One that a script or the
// base's author has made or changed keeps its owner and mode.
func (t *transaction) makeDirectory(name string, wanted *fstree.Node) error {
	existing, err := t.tree.Lookup(name)
	switch {
	case err != nil:
		t.managed[name] = true
		return t.tree.Put(name, wanted)
	case !existing.IsDir() && !existing.IsSymlink():
		return fmt.Errorf("%s has to be a directory, but is a file", name)
	}
	if _, touched := t.managed[name]; !touched {
		recorded, known := t.baseDirs[name]
		t.managed[name] = known && recorded.describes(existing)
	}
	if existing.IsSymlink() {
		return t.tree.Put(name, wanted) // makes what a dangling link points to
	}
	return nil
}

// touch notes for the triggers that a directory has changed.
func (t *transaction) touch(name string) {
	if _, touched := t.managed[name]; !touched {
		t.managed[name] = false
	}
}

// settleDirectories gives the packages' directories their final owners and modes.
func (t *transaction) settleDirectories() {
	for name, wanted := range t.db.directories() {
		if !t.managed[name] {
			continue
		}
		if node, err := t.tree.Lookup(name); err == nil && node.IsDir() {
			node.UID, node.GID = wanted.uid, wanted.gid
			node.SetPermissions(wanted.mode)
		}
	}
}
