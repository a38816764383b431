package stepvm

import (
	"bytes"
	"errors"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/gondolin/gondolin/build/fstree"
	"github.com/gondolin/gondolin/internal/guest/wire"
)

const resolverPath = "/etc/resolv.conf"

var resolverLine = []byte("nameserver " + wire.GatewayAddress.String() + "\n")

// A scaffold is what a command needs in its root and must not leave in its layer:
// mount points, and with a network a line at the top of resolv.conf.
type scaffold struct {
	tree    *fstree.Tree
	epoch   time.Time
	dirs    []string
	network bool
	// resolver is the root's own resolv.conf, if it has one.
	resolver *fstree.Node
}

// newScaffold leaves root as it is.
func newScaffold(root *fstree.Tree, epoch time.Time, network bool) (*scaffold, error) {
	s := &scaffold{tree: root.Clone(), epoch: epoch, network: network}
	err := errors.Join(s.mkdir("/dev", 0o755), s.mkdir("/proc", 0o755), s.mkdir("/sys", 0o755), s.mkdir("/tmp", 0o777|fs.ModeSticky))
	if network {
		err = errors.Join(err, s.mkdir("/run/gondolin", 0o755), s.mkdir(path.Dir(wire.AuthorityPath), 0o755), s.addResolver())
	}
	return s, err
}

func (s *scaffold) mkdir(dir string, perm fs.FileMode) error {
	if _, err := s.tree.Lookup(dir); err == nil {
		return nil
	}
	if err := s.mkdir(path.Dir(dir), 0o755); err != nil {
		return err
	}
	s.dirs = append(s.dirs, dir)
	return s.tree.Put(dir, &fstree.Node{Mode: fs.ModeDir | perm, ModTime: s.epoch})
}

// addResolver edits the file, since a mount over it would keep a step from replacing it.
func (s *scaffold) addResolver() error {
	if s.resolver, _ = s.tree.Lookup(resolverPath); !s.hasResolverFile() {
		return s.tree.Put(resolverPath, &fstree.Node{Mode: 0o644, ModTime: s.epoch, Content: fstree.Bytes(resolverLine)})
	}
	own, err := s.tree.ReadFile(resolverPath)
	s.resolver.Content = fstree.Bytes(slices.Concat(resolverLine, own))
	return err
}

func (s *scaffold) hasResolverFile() bool { return s.resolver != nil && s.resolver.Mode.IsRegular() }

// removeFrom takes the scaffold out of the tree that a command left, and keeps
// what the command itself wrote into that file and those directories.
func (s *scaffold) removeFrom(tree *fstree.Tree) error {
	err := s.removeResolver(tree)
	for _, dir := range slices.Backward(s.dirs) {
		if node, missing := tree.Lookup(dir); missing == nil && node.IsDir() && isEmpty(node) {
			err = errors.Join(err, tree.Remove(dir))
		}
	}
	return err
}

func (s *scaffold) removeResolver(tree *fstree.Tree) error {
	node, _ := tree.Lookup(resolverPath)
	if !s.network || node == nil || !node.Mode.IsRegular() {
		return nil
	}
	content, err := tree.ReadFile(resolverPath)
	content = bytes.Replace(content, resolverLine, nil, 1)
	switch {
	case err != nil || s.hasResolverFile() || len(content) > 0:
		node.Content = fstree.Bytes(content)
		return err
	case s.resolver != nil:
		return tree.Put(resolverPath, s.resolver)
	}
	return tree.Remove(resolverPath)
}

func isEmpty(dir *fstree.Node) bool {
	for range dir.Children() {
		return false
	}
	return true
}
