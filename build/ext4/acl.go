package ext4

import (
	"errors"
	"math"
	"slices"
)

// A POSIX ACL is a version and entries of a tag, permissions and an ID. That is
// what getxattr(2) gives and tar stores. ext4 has another version number, and
// leaves out the ID where the tag names nobody.
const (
	aclVersionXattr = 2
	aclVersionDisk  = 1

	aclOwner, aclUser, aclOwningGroup, aclGroup, aclMask, aclOther = 0x01, 0x02, 0x04, 0x08, 0x10, 0x20
)

var errACL = errors.New("not a POSIX ACL")

// aclEntrySize returns the size on disk of the entry at the start of rest, or 0.
func aclEntrySize(rest []byte) int {
	if len(rest) >= 4 {
		switch le.Uint16(rest) {
		case aclOwner, aclOwningGroup, aclMask, aclOther:
			return 4
		case aclUser, aclGroup:
			return 8
		}
	}
	return 0
}

func packACL(value []byte) ([]byte, error) {
	if len(value)%8 != 4 || le.Uint32(value) != aclVersionXattr {
		return nil, errACL
	}
	packed := le.AppendUint32(nil, aclVersionDisk)
	for entry := range slices.Chunk(value[4:], 8) {
		size := aclEntrySize(entry)
		if size == 0 {
			return nil, errACL
		}
		packed = append(packed, entry[:size]...)
	}
	return packed, nil
}

func unpackACL(packed []byte) ([]byte, error) {
	if len(packed) < 4 || le.Uint32(packed) != aclVersionDisk {
		return nil, errACL
	}
	value := le.AppendUint32(nil, aclVersionXattr)
	for rest := packed[4:]; len(rest) > 0; {
		size := aclEntrySize(rest)
		if size == 0 || size > len(rest) {
			return nil, errACL
		}
		if value = append(value, rest[:size]...); size == 4 {
			value = le.AppendUint32(value, math.MaxUint32)
		}
		rest = rest[size:]
	}
	return value, nil
}
