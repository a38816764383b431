package fstree

import (
	"context"
	"fmt"
	"maps"
	"path"
	"strings"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// ApplyLayer applies the uncompressed tar file at tarPath as an OCI layer.
// Whiteouts hide what earlier layers made and never enter the tree, and a
// directory replaces a link of the same name. The file must stay unchanged while
// the tree is in use. After an error the tree holds part of the layer.
func (t *Tree) ApplyLayer(ctx context.Context, tarPath string) error {
	t.layer++
	// AUFS keeps the data of hard links in a folder named like a whiteout.
	hidden := map[string]*Node{}
	for entry, err := range ReadTar(ctx, tarPath) {
		if err != nil {
			return err
		}
		if err := t.applyEntry(entry, hidden); err != nil {
			return pathError("apply", entry.Path, err)
		}
	}
	return nil
}

// Unpack adds every entry of the uncompressed tar file at tarPath by
// [Tree.Add]: links to directories are followed and no name is a whiteout.
func (t *Tree) Unpack(ctx context.Context, tarPath string) error {
	for entry, err := range ReadTar(ctx, tarPath) {
		if err == nil {
			err = t.Add(entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *Tree) applyEntry(entry Entry, hidden map[string]*Node) (err error) {
	dir, base := path.Split(entry.Path)
	node := entry.Node
	switch {
	case strings.Contains(dir, "/"+whiteoutPrefix):
		hidden[entry.Path] = node
		return nil
	case strings.HasPrefix(base, whiteoutPrefix):
		return t.whiteout(entry.Path)
	case node != nil:
		// These describe the layer's place in its maker's overlay, not the file.
		maps.DeleteFunc(node.Xattrs, func(name, _ string) bool { return strings.HasPrefix(name, "trusted.overlay.") })
	case hidden[entry.Link] != nil && !hidden[entry.Link].IsDir():
		node = hidden[entry.Link]
	default:
		if node, err = t.linkTarget(entry.Link); err != nil {
			return fmt.Errorf("hard link: %w", err)
		}
	}
	return t.place(entry.Path, node, replace)
}

func (t *Tree) whiteout(marker string) error {
	tr, base, err := t.parent(marker, fail)
	switch {
	case isAbsent(err):
	case err != nil:
		return err
	case base == opaqueMarker:
		t.hideEntries(tr.node())
	default:
		t.hide(tr.node(), strings.TrimPrefix(base, whiteoutPrefix))
	}
	return nil
}

// hide removes what earlier layers left at and below a name.
func (t *Tree) hide(dir *Node, name string) {
	if child := dir.children[name]; child.layer == t.layer {
		t.hideEntries(child.node)
	} else {
		delete(dir.children, name)
	}
}

func (t *Tree) hideEntries(dir *Node) {
	for name := range dir.children {
		t.hide(dir, name)
	}
}
