package fstree

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"
)

// WriteTar writes the whole tree as a PAX tar stream, the same bytes for the
// same tree. Holes are written as zeros, an unset time as 1970 (see
// [Tree.ClampTimes]), and sockets, which tar cannot hold, are left out.
func (t *Tree) WriteTar(ctx context.Context, w io.Writer) error {
	out := newTarWriter(w)
	defer out.opener.Close()
	if err := t.Walk(func(name string, node *Node) error { return out.add(ctx, name, node) }); err != nil {
		return err
	}
	return out.finish()
}

// WriteLayer writes the OCI layer that turns base into t. No layer can add a
// name that starts with ".wh.".
func (t *Tree) WriteLayer(ctx context.Context, w io.Writer, base *Tree) error {
	changes, err := Diff(ctx, base, t)
	if err != nil {
		return err
	}
	out := newTarWriter(w)
	defer out.opener.Close()
	dropped := map[string]bool{} // names below which nothing is left to hide
	for _, change := range changes {
		name, node := change.Path, change.New
		dropped[name] = node == nil || !node.IsDir()
		if node == nil {
			if dropped[path.Dir(name)] {
				continue
			}
			name, node = path.Join(path.Dir(name), whiteoutPrefix+path.Base(name)), &Node{}
		} else if strings.HasPrefix(path.Base(name), whiteoutPrefix) {
			return pathError("archive", name, errors.New("a layer would take this name for a deletion"))
		}
		if err := out.add(ctx, name, node); err != nil {
			return err
		}
	}
	return out.finish()
}

type tarWriter struct {
	buffered *bufio.Writer
	archive  *tar.Writer
	opener   Opener
	written  map[*Node]string
	buffer   []byte
}

func newTarWriter(w io.Writer) *tarWriter {
	buffered := bufio.NewWriterSize(w, 256<<10)
	return &tarWriter{buffered: buffered, archive: tar.NewWriter(buffered), written: map[*Node]string{}, buffer: make([]byte, 256<<10)}
}

func (w *tarWriter) add(ctx context.Context, name string, node *Node) error {
	if node.Mode&fs.ModeSocket != 0 {
		return nil
	}
	header := tarHeader(name, node)
	if first, ok := w.written[node]; ok {
		header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first, 0
	} else {
		w.written[node] = header.Name
	}
	if err := w.archive.WriteHeader(header); err != nil {
		return pathError("archive", name, err)
	}
	content := w.opener.Open(node.Content)
	for left := header.Size; left > 0 && ctx.Err() == nil; {
		n, err := io.CopyBuffer(w.archive, io.LimitReader(content, min(left, 16<<20)), w.buffer)
		if err != nil {
			return pathError("archive", name, err)
		}
		left -= n
	}
	return context.Cause(ctx)
}

func (w *tarWriter) finish() error {
	if err := w.archive.Close(); err != nil {
		return err
	}
	return w.buffered.Flush()
}

func tarHeader(name string, node *Node) *tar.Header {
	header := &tar.Header{
		Format: tar.FormatPAX, Name: name[1:], Mode: int64(node.Permissions()),
		Uid: int(node.UID), Gid: int(node.GID), ModTime: node.ModTime,
		Devmajor: int64(node.Major), Devminor: int64(node.Minor),
	}
	if node.ModTime.IsZero() {
		header.ModTime = time.Unix(0, 0)
	}
	switch node.Mode.Type() {
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, path.Clean(header.Name)+"/"
	case fs.ModeSymlink:
		header.Typeflag, header.Linkname = tar.TypeSymlink, node.Target
	case fs.ModeNamedPipe:
		header.Typeflag = tar.TypeFifo
	case fs.ModeDevice:
		header.Typeflag = tar.TypeBlock
	case fs.ModeDevice | fs.ModeCharDevice:
		header.Typeflag = tar.TypeChar
	default:
		header.Typeflag, header.Size = tar.TypeReg, node.Content.size
	}
	if len(node.Xattrs) > 0 {
		header.PAXRecords = map[string]string{}
	}
	for name, value := range node.Xattrs {
		header.PAXRecords[xattrRecord+name] = value
	}
	return header
}
