package ext4

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/build/fstree"
)

// maxSpans bounds the memory that a disk's extents can take.
const maxSpans = 20_000_000

// Read returns the files of the ext4 file system on disk, such as a raw file or
// a [qcow.Reader]. Their content stays on disk, which must outlive the tree. An
// empty /lost+found is left out. Read takes what [WriteImage], Linux and mke2fs
// with its defaults write; it checks structure but no checksums.
func Read(ctx context.Context, disk io.ReaderAt) (*fstree.Tree, error) {
	v, err := openVolume(disk)
	if err != nil {
		return nil, err
	}
	r := &treeReader{volume: v, tree: fstree.New(), nodes: map[uint32]*fstree.Node{}, visited: map[int64]bool{}}
	if err := r.add(ctx, "/", rootInode); err != nil {
		return nil, err
	}
	if dir := r.tree.Root().Child(lostAndFound); dir != nil && dir.IsDir() {
		for range dir.Children() {
			return r.tree, nil
		}
		return r.tree, r.tree.Remove(lostAndFound)
	}
	return r.tree, nil
}

type treeReader struct {
	*volume
	tree  *fstree.Tree
	nodes map[uint32]*fstree.Node
	// visited holds directory and extent blocks. Each has one owner, so that a
	// disk can neither loop nor make much work out of few blocks.
	visited       map[int64]bool
	spans, mapped int64
}

func (r *treeReader) add(ctx context.Context, name string, number uint32) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	node, known := r.nodes[number]
	var spans []fstree.Span
	var err error
	if !known {
		node, spans, err = r.node(number)
		r.nodes[number] = node
	} else if node.IsDir() {
		err = damaged("a directory has two names")
	}
	if err != nil {
		return fmt.Errorf("%.300q: %w", name, err)
	}
	if err := r.tree.Put(name, node); err != nil || !node.IsDir() {
		return err
	}
	for _, s := range spans {
		for offset := s.Source; offset < s.Source+s.Length; offset += r.blockSize {
			if err := r.addEntries(ctx, name, offset/r.blockSize); err != nil {
				return err
			}
		}
	}
	return nil
}

// addEntries reads a directory block. Those of a hash index look empty.
func (r *treeReader) addEntries(ctx context.Context, dir string, block int64) error {
	rest, err := r.visit(block)
	for err == nil && len(rest) > 0 {
		if len(rest) < direntHeaderSize {
			return damaged("directory %.300q ends inside an entry", dir)
		}
		number, size, nameEnd := le.Uint32(rest), int(le.Uint16(rest[4:])), direntHeaderSize+int(rest[6])
		if size < nameEnd || size > len(rest) {
			return damaged("directory %.300q has an entry of %d bytes", dir, size)
		}
		name := string(rest[direntHeaderSize:nameEnd])
		switch rest = rest[size:]; {
		case number == 0 || name == "." || name == "..":
		case name == "" || strings.Contains(name, "/"):
			err = damaged("directory %.300q holds the name %q", dir, name)
		default:
			err = r.add(ctx, path.Join(dir, name), number)
		}
	}
	return err
}

func (r *treeReader) visit(block int64) ([]byte, error) {
	if r.visited[block] {
		return nil, damaged("block %d is used twice", block)
	}
	r.visited[block] = true
	data := make([]byte, r.blockSize)
	return data, r.read(data, block, 0)
}

// node reads an inode. For a directory it also returns where its blocks lie.
func (r *treeReader) node(number uint32) (node *fstree.Node, spans []fstree.Span, err error) {
	in, room, err := r.inode(number)
	if err != nil {
		return nil, nil, err
	}
	kind := slices.IndexFunc(fileTypes[:], func(t fileType) bool { return t.inode == in.Mode&inodeTypeMask })
	size := int64(in.SizeLow) | int64(in.SizeHigh)<<32
	if kind < 0 || size < 0 {
		return nil, nil, damaged("inode %d has mode %#o and size %d", number, in.Mode, size)
	}
	node = &fstree.Node{
		Mode: fileTypes[kind].mode, ModTime: decodeTime(in.ModTime, in.ModTimeExtra),
		UID: uint32(in.UIDLow) | uint32(in.UIDHigh)<<16, GID: uint32(in.GIDLow) | uint32(in.GIDHigh)<<16,
	}
	node.SetPermissions(in.Mode)
	switch {
	case node.Mode&fs.ModeDevice != 0:
		node.Major, node.Minor = decodeDevice(in.Map[:])
	case node.Mode&(fs.ModeNamedPipe|fs.ModeSocket) != 0, size == 0:
	case node.IsSymlink() && size < int64(len(in.Map)):
		node.Target = string(in.Map[:size])
	case in.Flags&inodeExtents == 0:
		err = fmt.Errorf("inode %d has an ext2 block map, which cannot be read here; convert it with `e2fsck -E bmap2extent`", number)
	default:
		if spans, err = r.appendSpans(nil, in.Map[:], size, maxExtentDepth); err == nil {
			err = r.setContent(node, fstree.Sparse(r.disk, size, spans))
		}
	}
	if err != nil {
		return nil, nil, err
	}
	return node, spans, r.readXattrs(node, room, int64(in.XattrBlockLow)|int64(in.XattrBlockHigh)<<32)
}

func (r *treeReader) setContent(node *fstree.Node, content fstree.Content) error {
	if node.Mode.IsRegular() {
		node.Content = content
	}
	if !node.IsSymlink() {
		return nil
	}
	var opener fstree.Opener // opens no file for content of this kind
	target, err := io.ReadAll(io.LimitReader(opener.Open(content), r.blockSize))
	node.Target = string(target)
	return err
}

func (r *treeReader) readXattrs(node *fstree.Node, room []byte, block int64) error {
	if len(room) >= 4 && le.Uint32(room) == xattrMagic {
		if err := decodeXattrs(room[4:], 0, node); err != nil {
			return err
		}
	}
	if block == 0 {
		return nil
	}
	data := make([]byte, r.blockSize)
	if err := r.read(data, block, 0); err != nil {
		return err
	}
	if le.Uint32(data) != xattrMagic {
		return errXattrs
	}
	return decodeXattrs(data, xattrBlockHeaderSize, node)
}

// appendSpans walks an extent tree, leaving out what lies beyond the file's size
// or was allocated but never written.
func (r *treeReader) appendSpans(spans []fstree.Span, node []byte, size int64, maxDepth int) ([]fstree.Span, error) {
	count, depth := int(le.Uint16(node[2:])), int(le.Uint16(node[6:]))
	if le.Uint16(node) != extentMagic || depth > maxDepth || (1+count)*extentEntrySize > len(node) {
		return nil, damaged("an extent tree is malformed")
	}
	for entry := range slices.Chunk(node[extentEntrySize:][:count*extentEntrySize], extentEntrySize) {
		if depth > 0 {
			below, err := r.visit(int64(le.Uint32(entry[4:])) | int64(le.Uint16(entry[8:]))<<32)
			if err == nil {
				spans, err = r.appendSpans(spans, below, size, depth-1)
			}
			if err != nil {
				return nil, err
			}
			continue
		}
		offset, blocks := int64(le.Uint32(entry))*r.blockSize, int64(le.Uint16(entry[4:]))
		start := int64(le.Uint32(entry[8:])) | int64(le.Uint16(entry[6:]))<<32
		if blocks > maxExtentBlocks || offset >= size {
			continue
		}
		r.spans, r.mapped = r.spans+1, r.mapped+blocks
		switch n := len(spans); {
		case start+blocks > r.blocks || n > 0 && offset < spans[n-1].Offset+spans[n-1].Length:
			return nil, damaged("an extent is out of order or outside the disk")
		case r.mapped > r.blocks:
			return nil, damaged("its files take more blocks than it has")
		case r.spans > maxSpans:
			return nil, fmt.Errorf("the file system has more than the limit of %d extents", maxSpans)
		}
		spans = append(spans, fstree.Span{Offset: offset, Length: min(blocks*r.blockSize, size-offset), Source: start * r.blockSize})
	}
	return spans, nil
}
