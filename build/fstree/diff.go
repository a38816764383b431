package fstree

import (
	"bytes"
	"context"
	"maps"
	"path"
	"slices"
)

// Aspect is a way in which two files can differ.
type Aspect string

// The aspects, in the order in which a [Change] lists them.
const (
	AspectType    Aspect = "type"
	AspectContent Aspect = "content" // bytes, a link's target or a device's number
	AspectMode    Aspect = "mode"
	AspectOwner   Aspect = "owner"
	AspectXattrs  Aspect = "xattrs"
	AspectLinks   Aspect = "links" // the file's other names
	AspectTime    Aspect = "time"
)

// Change is a name that differs between two trees.
type Change struct {
	Path     string
	Old, New *Node    // Old is nil for an added name, New for a removed one
	Aspects  []Aspect // what differs, where both exist
}

// Diff lists the names that differ from before to after, in the order of
// [Tree.Walk]. Names below an added or removed directory are listed too.
func Diff(ctx context.Context, before, after *Tree) ([]Change, error) {
	d := differ{oldNames: before.hardLinks(), newNames: after.hardLinks(), buffer: make([]byte, 256<<10)}
	defer d.opener.Close()
	if err := d.compare(ctx, "/", before.root, after.root); err != nil {
		return nil, err
	}
	return d.changes, nil
}

// hardLinks returns the names of each node that has several.
func (t *Tree) hardLinks() map[*Node][]string {
	names := map[*Node][]string{}
	_ = t.Walk(func(name string, node *Node) error { // visiting cannot fail
		names[node] = append(names[node], name)
		return nil
	})
	maps.DeleteFunc(names, func(_ *Node, list []string) bool { return len(list) == 1 })
	return names
}

type differ struct {
	oldNames, newNames map[*Node][]string
	opener             Opener
	buffer             []byte
	changes            []Change
}

func (d *differ) compare(ctx context.Context, name string, before, after *Node) (err error) {
	change := Change{Path: name, Old: before, New: after}
	if before != nil && after != nil {
		if change.Aspects, err = d.aspects(ctx, before, after); err != nil {
			return pathError("compare", name, err)
		}
	}
	if before == nil || after == nil || len(change.Aspects) > 0 {
		d.changes = append(d.changes, change)
	}
	var sides [2]map[string]edge
	var names []string
	for i, node := range [...]*Node{before, after} {
		if node != nil {
			sides[i], names = node.children, slices.AppendSeq(names, maps.Keys(node.children))
		}
	}
	slices.Sort(names)
	for _, base := range slices.Compact(names) {
		if err := d.compare(ctx, path.Join(name, base), sides[0][base].node, sides[1][base].node); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (d *differ) aspects(ctx context.Context, a, b *Node) ([]Aspect, error) {
	if a.Mode.Type() != b.Mode.Type() {
		return []Aspect{AspectType}, nil
	}
	sameBytes, err := d.sameContent(ctx, a.Content, b.Content)
	var aspects []Aspect
	note := func(aspect Aspect, same bool) {
		if !same {
			aspects = append(aspects, aspect)
		}
	}
	note(AspectContent, sameBytes && a.Target == b.Target && a.Major == b.Major && a.Minor == b.Minor)
	note(AspectMode, a.Mode == b.Mode)
	note(AspectOwner, a.UID == b.UID && a.GID == b.GID)
	note(AspectXattrs, maps.Equal(a.Xattrs, b.Xattrs))
	note(AspectLinks, slices.Equal(d.oldNames[a], d.newNames[b]))
	note(AspectTime, a.ModTime.Equal(b.ModTime))
	return aspects, err
}

func (d *differ) sameContent(ctx context.Context, a, b Content) (bool, error) {
	if a.size != b.size {
		return false, nil
	}
	if a.path != "" && a.path == b.path && slices.Equal(a.spans, b.spans) {
		return true, nil
	}
	half := int64(len(d.buffer) / 2)
	for offset := int64(0); ctx.Err() == nil; offset += half {
		if offset = min(a.NextData(offset), b.NextData(offset)); offset >= a.size {
			return true, nil
		}
		n := min(half, a.size-offset)
		left, right := d.buffer[:n], d.buffer[half:half+n]
		if _, err := d.opener.Open(a).ReadAt(left, offset); err != nil {
			return false, err
		}
		if _, err := d.opener.Open(b).ReadAt(right, offset); err != nil || !bytes.Equal(left, right) {
			return false, err
		}
	}
	return false, context.Cause(ctx)
}
