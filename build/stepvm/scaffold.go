package stepvm

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/gondolin/gondolin/build/fstree"
	"github.com/gondolin/gondolin/runtime/vm"
)

const (
	resolverPath  = "/etc/resolv.conf"
	authorityPath = "/etc/gondolin/mitm/ca.crt"
	// The guest's own state, which the variables of a network point into.
	statePath = "/run/gondolin"
)

var trustBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/cert.pem", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}

// A scaffold is what a command needs in its root and must not leave in its layer.
type scaffold struct {
	tree      *fstree.Tree
	epoch     time.Time
	dirs      []string
	additions []addition
}

// An addition is text that was put before a file's own.
type addition struct {
	name string
	text []byte
	// created marks a file that was not there, or was the link that is kept here.
	created bool
	link    *fstree.Node
}

func (s *scaffold) addMountPoints() error {
	for _, dir := range []string{"/dev", "/proc", "/sys"} {
		if err := s.mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	return s.mkdir("/tmp", 0o777|fs.ModeSticky)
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

// addNetworkFiles copies in what the sandbox has been given for its network.
func (s *scaffold) addNetworkFiles(ctx context.Context, sandbox *vm.Sandbox) error {
	resolver, err := sandbox.ReadFile(ctx, resolverPath)
	if err != nil {
		return err
	}
	authority, err := sandbox.ReadFile(ctx, authorityPath)
	if err != nil {
		return err
	}
	return s.addNetwork(resolver, authority)
}

func (s *scaffold) addNetwork(resolver, authority []byte) error {
	texts := map[string][]byte{resolverPath: resolver, authorityPath: authority}
	for _, bundle := range trustBundles {
		if name, err := s.tree.RealPath(bundle); err == nil {
			texts[name] = authority
		}
	}
	for name, text := range texts {
		if err := s.prepend(name, text); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return s.mkdir(statePath, 0o755)
}

func (s *scaffold) prepend(name string, text []byte) error {
	node, _ := s.tree.Lookup(name)
	if node != nil && node.Mode.IsRegular() {
		own, err := s.tree.ReadFile(name)
		node.Content = fstree.Bytes(slices.Concat(text, own))
		s.additions = append(s.additions, addition{name: name, text: text})
		return err
	}
	if err := s.mkdir(path.Dir(name), 0o755); err != nil {
		return err
	}
	s.additions = append(s.additions, addition{name: name, text: text, created: true, link: node})
	return s.tree.Put(name, &fstree.Node{Mode: 0o644, ModTime: s.epoch, Content: fstree.Bytes(text)})
}

// removeFrom takes the scaffold out of the tree that a command left, and keeps
// what the command itself wrote into those files and directories.
func (s *scaffold) removeFrom(tree *fstree.Tree) error {
	for _, a := range s.additions {
		if err := a.removeFrom(tree); err != nil {
			return err
		}
	}
	for _, dir := range slices.Backward(s.dirs) {
		if node, err := tree.Lookup(dir); err == nil && node.IsDir() && isEmpty(node) {
			if err := tree.Remove(dir); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a addition) removeFrom(tree *fstree.Tree) error {
	node, _ := tree.Lookup(a.name)
	if node == nil || !node.Mode.IsRegular() {
		return nil
	}
	content, err := tree.ReadFile(a.name)
	if err != nil {
		return err
	}
	content = bytes.Replace(content, a.text, nil, 1)
	switch {
	case !a.created || len(content) > 0:
		node.Content = fstree.Bytes(content)
		return nil
	case a.link != nil:
		return tree.Put(a.name, a.link)
	}
	return tree.Remove(a.name)
}

func isEmpty(dir *fstree.Node) bool {
	for range dir.Children() {
		return false
	}
	return true
}
