package ext4

import "slices"

const (
	extentMagic     = 0xf30a
	extentEntrySize = 12 // and the size of a node's header
	maxExtentBlocks = 32768
	maxExtentDepth  = 5
	extentsInInode  = 4
	extentsInBlock  = blockSize/extentEntrySize - 1
)

// extent maps a file's blocks from logical on. In an index node, start is the
// block of the node below.
type extent struct {
	logical int64
	span
}

// writeExtents builds the extent tree from the leaves up, until its root fits
// the inode.
func (w *inodeWriter) writeExtents() {
	level, depth := w.extents, 0
	for ; len(level) > extentsInInode; depth++ {
		var above []extent
		for entries := range slices.Chunk(level, extentsInBlock) {
			number, block := w.extraBlock()
			const tail = extentEntrySize * (1 + extentsInBlock)
			encodeExtentNode(block[:tail], entries, depth)
			le.PutUint32(block[tail:], uint32(w.seed.add(block[:tail])))
			above = append(above, extent{entries[0].logical, span{start: number}})
		}
		level = above
	}
	encodeExtentNode(w.Map[:], level, depth)
	w.Flags |= inodeExtents
}

// encodeExtentNode leaves the high halves of block numbers zero: the largest
// disk that we write has 2^31 blocks.
func encodeExtentNode(node []byte, entries []extent, depth int) {
	le.PutUint16(node[0:], extentMagic)
	le.PutUint16(node[2:], uint16(len(entries)))
	le.PutUint16(node[4:], uint16(len(node)/extentEntrySize-1))
	le.PutUint16(node[6:], uint16(depth))
	for i, e := range entries {
		entry := node[extentEntrySize*(1+i):]
		le.PutUint32(entry, uint32(e.logical))
		if depth > 0 {
			le.PutUint32(entry[4:], uint32(e.start))
		} else {
			le.PutUint16(entry[4:], uint16(e.count))
			le.PutUint32(entry[8:], uint32(e.start))
		}
	}
}
