package kernel

import (
	"encoding/binary"
	"maps"
	"slices"
)

// The index format of kmod's modules.*.bin: a header, and nodes that are found
// by offsets whose top bits say which parts they have. Numbers are big-endian.
const (
	trieMagic       = 0xb007f457
	trieVersion     = 0x00020001
	trieHasPrefix   = 1 << 31
	trieHasValues   = 1 << 30
	trieHasChildren = 1 << 29
)

type trie struct {
	children map[byte]*trie
	values   []string
}

func (t *trie) insert(key, value string) {
	for _, c := range []byte(key) {
		if t.children == nil {
			t.children = map[byte]*trie{}
		}
		if t.children[c] == nil {
			t.children[c] = &trie{}
		}
		t = t.children[c]
	}
	t.values = append(t.values, value)
}

func (t *trie) encode() []byte {
	data, root := t.appendTo(make([]byte, 12))
	binary.BigEndian.PutUint32(data, trieMagic)
	binary.BigEndian.PutUint32(data[4:], trieVersion)
	binary.BigEndian.PutUint32(data[8:], root)
	return data
}

// appendTo writes the children before the node, whose reference it returns.
func (t *trie) appendTo(data []byte) (_ []byte, reference uint32) {
	var prefix []byte
	for len(t.children) == 1 && len(t.values) == 0 {
		for c, child := range t.children {
			prefix, t = append(prefix, c), child
		}
	}
	var children [256]uint32
	keys := slices.Sorted(maps.Keys(t.children))
	for _, c := range keys {
		data, children[c] = t.children[c].appendTo(data)
	}
	reference = uint32(len(data))
	if len(prefix) > 0 {
		data, reference = append(append(data, prefix...), 0), reference|trieHasPrefix
	}
	if len(keys) > 0 {
		first, last := keys[0], keys[len(keys)-1]
		data, reference = append(data, first, last), reference|trieHasChildren
		for _, child := range children[first : int(last)+1] {
			data = binary.BigEndian.AppendUint32(data, child)
		}
	}
	if len(t.values) > 0 {
		data, reference = binary.BigEndian.AppendUint32(data, uint32(len(t.values))), reference|trieHasValues
		for priority, value := range t.values {
			data = append(append(binary.BigEndian.AppendUint32(data, uint32(priority)), value...), 0)
		}
	}
	return data, reference
}
