package ext4

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/build/fstree"
)

const (
	xattrMagic           = 0xea020000
	xattrEntrySize       = 16
	xattrBlockHeaderSize = 32
	xattrListEndSize     = 4
	inodeXattrsAt        = oldInodeSize + inodeExtraSize + 4 // behind the magic number

	indexAccessACL  = 2
	indexDefaultACL = 3
)

// xattrPrefixes are stored as their index in this list.
var xattrPrefixes = [...]string{
	1: "user.", indexAccessACL: "system.posix_acl_access", indexDefaultACL: "system.posix_acl_default",
	4: "trusted.", 6: "security.",
}

// xattr is an attribute as ext4 stores it.
type xattr struct {
	index  uint8
	suffix string
	value  []byte
}

func (x xattr) isACL() bool { return x.index == indexAccessACL || x.index == indexDefaultACL }

func (x xattr) size() int { return xattrEntrySize + align4(len(x.suffix)) + align4(len(x.value)) }

func newXattr(name, value string) (x xattr, err error) {
	for index, prefix := range xattrPrefixes {
		if suffix, ok := strings.CutPrefix(name, prefix); ok && prefix != "" {
			x = xattr{uint8(index), suffix, []byte(value)}
		}
	}
	switch {
	case x.index == 0 || x.isACL() != (x.suffix == ""):
		err = errors.New("ext4 has no such namespace")
	case len(name) > 255 || strings.ContainsRune(name, 0):
		err = errors.New("a name has at most 255 bytes and no NUL")
	case x.isACL():
		x.value, err = packACL(x.value)
	}
	if err != nil {
		return x, fmt.Errorf("extended attribute %.300q: %w", name, err)
	}
	return x, nil
}

// writeXattrs puts into the inode what fits there, and the rest into one block.
func (w *inodeWriter) writeXattrs(node *fstree.Node) error {
	var all, inInode, inBlock []xattr
	for name, value := range node.Xattrs {
		x, err := newXattr(name, value)
		if err != nil {
			return err
		}
		all = append(all, x)
	}
	slices.SortFunc(all, func(a, b xattr) int { // the order in which Linux searches a block
		return cmp.Or(cmp.Compare(a.index, b.index), cmp.Compare(len(a.suffix), len(b.suffix)), cmp.Compare(a.suffix, b.suffix))
	})
	inodeRoom, blockRoom := inodeSize-inodeXattrsAt-xattrListEndSize, blockSize-xattrBlockHeaderSize-xattrListEndSize
	for _, x := range all {
		if x.size() <= inodeRoom {
			inInode, inodeRoom = append(inInode, x), inodeRoom-x.size()
		} else {
			inBlock, blockRoom = append(inBlock, x), blockRoom-x.size()
		}
	}
	if blockRoom < 0 {
		return fmt.Errorf("the extended attributes take %d bytes more than the 4 KiB that ext4 holds for a file", -blockRoom)
	}
	if len(inInode) > 0 {
		le.PutUint32(w.raw[inodeXattrsAt-4:], xattrMagic)
		encodeXattrs(w.raw[inodeXattrsAt:], 0, inInode)
	}
	if len(inBlock) > 0 {
		number, block := w.extraBlock()
		w.XattrBlockLow = uint32(number)
		le.PutUint32(block, xattrMagic)
		le.PutUint32(block[4:], 1) // inodes that share it
		le.PutUint32(block[8:], 1) // blocks
		le.PutUint32(block[12:], encodeXattrs(block, xattrBlockHeaderSize, inBlock))
		le.PutUint32(block[16:], uint32(w.plan.seed.add(le.AppendUint64(nil, uint64(number))).add(block)))
	}
	return nil
}

// encodeXattrs fills area with entries from at upwards and values from its end
// downwards, and returns the hash of them all.
func encodeXattrs(area []byte, at int, xattrs []xattr) (hash uint32) {
	valueAt := len(area)
	for _, x := range xattrs {
		valueAt -= align4(len(x.value))
		copy(area[valueAt:], x.value)
		entry := area[at:]
		entry[0], entry[1] = uint8(len(x.suffix)), x.index
		if len(x.value) > 0 {
			le.PutUint16(entry[2:], uint16(valueAt))
		}
		le.PutUint32(entry[8:], uint32(len(x.value)))
		copy(entry[xattrEntrySize:], x.suffix)

		var entryHash uint32
		for _, c := range []byte(x.suffix) {
			entryHash = bits.RotateLeft32(entryHash, 5) ^ uint32(c)
		}
		for word := range slices.Chunk(area[valueAt:][:align4(len(x.value))], 4) {
			entryHash = bits.RotateLeft32(entryHash, 16) ^ le.Uint32(word)
		}
		le.PutUint32(entry[12:], entryHash)
		hash = bits.RotateLeft32(hash, 16) ^ entryHash
		at += xattrEntrySize + align4(len(x.suffix))
	}
	return hash
}

var errXattrs = damaged("a list of extended attributes is malformed")

// decodeXattrs is the inverse of encodeXattrs. It passes over namespaces that
// Linux does not show.
func decodeXattrs(area []byte, at int, node *fstree.Node) (err error) {
	room := len(area) // values that overlap could add up to far more
	for rest := area[at:]; len(rest) >= xattrListEndSize && le.Uint32(rest) != 0; {
		length := xattrEntrySize + align4(int(rest[0]))
		if len(rest) < length {
			return errXattrs
		}
		valueAt, size := int(le.Uint16(rest[2:])), int(le.Uint32(rest[8:]))
		if room -= size; room < 0 || valueAt+size > len(area) {
			return errXattrs
		}
		x := xattr{rest[1], string(rest[xattrEntrySize:][:rest[0]]), area[valueAt:][:size]}
		if rest = rest[length:]; int(x.index) >= len(xattrPrefixes) || xattrPrefixes[x.index] == "" {
			continue
		}
		if x.isACL() {
			if x.value, err = unpackACL(x.value); err != nil {
				return err
			}
		}
		if node.Xattrs == nil {
			node.Xattrs = map[string]string{}
		}
		node.Xattrs[xattrPrefixes[x.index]+x.suffix] = string(x.value)
	}
	return nil
}
