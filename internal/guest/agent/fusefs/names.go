//go:build linux

package fusefs

import (
	"cmp"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/gondolin/gondolin/internal/guest/wire/filewire"
)

// forever is how many seconds the kernel may cache; the host says when to stop.
const forever = 365 * 24 * 60 * 60

func (m *mount) node(id uint64) *node {
	m.server.mu.Lock()
	defer m.server.mu.Unlock()
	return m.nodes[id]
}

// expose gives the kernel a reference to n. It runs with mu held.
func (m *mount) expose(n *node, out *fuse.EntryOut) {
	if n.lookups++; n.lookups == 1 {
		m.nodes[n.id] = n
	}
	out.NodeId, out.EntryValid, out.AttrValid = n.id, forever, m.describe(n, &out.Attr)
}

// fetch makes sure that the tree can say whether dir has name.
func (m *mount) fetch(interrupted <-chan struct{}, pid uint32, dir *node, name string) fuse.Status {
	m.server.mu.Lock()
	n := dir.child(name)
	known, unsettled := n != nil || dir.listed(), n != nil && n.unsettled
	m.server.mu.Unlock()
	switch {
	case unsettled:
		return m.ask(&call{op: filewire.Stat, node: n, interrupted: interrupted, pid: pid})
	case !known:
		return m.ask(&call{op: filewire.Lookup, node: dir, name: name, interrupted: interrupted, pid: pid})
	}
	return fuse.OK
}

func (m *mount) Lookup(interrupted <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if len(name) > unix.NAME_MAX {
		return status(unix.ENAMETOOLONG)
	}
	dir := m.node(in.NodeId)
	code := m.fetch(interrupted, in.Pid, dir, name)
	m.server.mu.Lock()
	defer m.server.mu.Unlock()
	if m.dead {
		return status(unix.ESTALE)
	}
	if n := dir.child(name); n != nil {
		m.expose(n, out)
	} else if dir.listed() {
		out.EntryValid = forever // The host reports new names only where we know them all.
	} else {
		return cmp.Or(code, fuse.ENOENT)
	}
	return fuse.OK
}

func (m *mount) Forget(id, count uint64) {
	m.server.mu.Lock()
	n := m.nodes[id]
	if n == nil || n == m.root {
		m.server.mu.Unlock()
		return
	}
	var urgent, unwatch bool
	if n.lookups -= min(count, n.lookups); n.lookups == 0 {
		delete(m.nodes, id)
		m.dropAhead(n)
		if named := m.isNamed(n); n.attr.Type() == filewire.TypeRegular && (n.used || !named) {
			m.closes = append(m.closes, id)
			urgent = !named && n.attr.Size > filewire.MaxData // Its space should not wait for the next request.
		} else {
			unwatch = named && n.directory != nil
		}
		n.used, n.grant = false, 0
	}
	m.server.mu.Unlock()
	if urgent {
		m.post(func() *filewire.Request { return &filewire.Request{Op: filewire.Close} })
	}
	if unwatch {
		go m.ask(&call{op: filewire.Unwatch, node: n})
	}
}

func (m *mount) OpenDir(<-chan struct{}, *fuse.OpenIn, *fuse.OpenOut) fuse.Status { return fuse.ENOSYS }

func (m *mount) ReadDirPlus(interrupted <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	m.server.mu.Lock()
	defer m.server.mu.Unlock()
	dir := m.nodes[in.NodeId]
	if !dir.listed() || m.dead {
		m.server.mu.Unlock()
		code := m.ask(&call{op: filewire.List, node: dir, interrupted: interrupted, pid: in.Pid})
		m.server.mu.Lock()
		if !code.Ok() || !dir.listed() {
			return cmp.Or(code, status(unix.ESTALE))
		}
	}
	parent := dir
	if len(dir.names) > 0 {
		parent = dir.names[0].dir
	}
	if in.Offset < 1 {
		out.AddDirLookupEntry(fuse.DirEntry{Name: ".", Mode: filewire.TypeDir, Ino: dir.attr.Ino, Off: 1})
	}
	if in.Offset < 2 {
		out.AddDirLookupEntry(fuse.DirEntry{Name: "..", Mode: filewire.TypeDir, Ino: parent.attr.Ino, Off: 2})
	}
	first, _ := slices.BinarySearchFunc(dir.order, in.Offset+1, func(e *entry, cookie uint64) int { return cmp.Compare(e.cookie, cookie) })
	for _, e := range dir.order[first:] {
		if e.node == nil {
			continue
		}
		slot := out.AddDirLookupEntry(fuse.DirEntry{Name: e.name, Mode: e.node.attr.Mode, Ino: e.node.attr.Ino, Off: e.cookie})
		if slot == nil {
			break
		}
		m.expose(e.node, slot)
	}
	return fuse.OK
}

// add makes a call that adds name to dir, and exposes what is then there.
func (m *mount) add(c *call, dir *node, name string, out *fuse.EntryOut) fuse.Status {
	if dir.local {
		return fuse.EROFS
	}
	if code := m.ask(c); !code.Ok() {
		return code
	}
	m.server.mu.Lock()
	defer m.server.mu.Unlock()
	n := dir.child(name)
	if n == nil || n.attr.Mode == 0 {
		m.unbind(dir, name)
		return status(unix.ESTALE)
	}
	m.expose(n, out)
	return fuse.OK
}

func (m *mount) create(dirID uint64, name string, mode uint32, out *fuse.EntryOut) fuse.Status {
	m.server.mu.Lock()
	dir, n := m.nodes[dirID], m.newNode()
	m.server.mu.Unlock()
	n.attr.Mode, n.used = filewire.TypeRegular|mode&0o1777, true
	return m.add(&call{
		op: filewire.Create, node: dir, name: name, request: filewire.Request{Handle: n.id, Mode: uint16(mode)},
		replied: func(reply *filewire.Message) {
			m.bind(dir, name, n)
			m.noteGrant(n, reply)
		},
	}, dir, name, out)
}

func (m *mount) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	code := m.create(in.NodeId, name, in.Mode, &out.EntryOut)
	if code == status(unix.EEXIST) && in.Flags&unix.O_EXCL == 0 {
		return status(unix.ESTALE) // The host has just made it; the kernel looks again.
	}
	return code
}

// Mknod keeps sockets and FIFOs in the guest, where alone they can work.
func (m *mount) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	switch in.Mode & filewire.TypeMask {
	case filewire.TypeRegular:
		return m.create(in.NodeId, name, in.Mode, out)
	case filewire.TypeFIFO, filewire.TypeSocket:
		m.server.mu.Lock()
		defer m.server.mu.Unlock()
		m.expose(m.addLocal(m.nodes[in.NodeId], name, in.Mode), out)
		return fuse.OK
	}
	return fuse.EPERM
}

func (m *mount) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	dir := m.node(in.NodeId)
	return m.add(&call{op: filewire.Mkdir, node: dir, name: name, request: filewire.Request{Mode: uint16(in.Mode)}}, dir, name, out)
}

func (m *mount) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	dir := m.node(in.NodeId)
	return m.add(&call{op: filewire.Symlink, node: dir, name: name, request: filewire.Request{Target: target}}, dir, name, out)
}

func (m *mount) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	dir, n := m.node(in.NodeId), m.node(in.Oldnodeid)
	if n.local {
		return fuse.EPERM
	}
	return m.add(&call{op: filewire.Link, node: n, toDir: dir, toName: name, replied: func(*filewire.Message) { m.bind(dir, name, n) }}, dir, name, out)
}

func (m *mount) Readlink(interrupted <-chan struct{}, in *fuse.InHeader) (target []byte, code fuse.Status) {
	var received []byte
	code = m.ask(&call{op: filewire.Readlink, node: m.node(in.NodeId), interrupted: interrupted, pid: in.Pid, replied: func(reply *filewire.Message) {
		received = slices.Clone(reply.Data)
	}})
	if !code.Ok() {
		return nil, code
	}
	return received, code
}
