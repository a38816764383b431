package ext4

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// volume is a file system opened for reading.
type volume struct {
	disk              io.ReaderAt
	super             superblock
	blockSize, blocks int64
	descriptorSize    int64
	tables            map[int64]int64 // a group's inode table
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("damaged ext4 file system: "+format, args...)
}

// Recognize returns an error unless disk starts with the superblock of an ext4
// file system. Linux can mount some that [Read] cannot read.
func Recognize(disk io.ReaderAt) error {
	_, err := readSuperblock(disk)
	return err
}

func readSuperblock(disk io.ReaderAt) (s superblock, err error) {
	err = binary.Read(io.NewSectionReader(disk, superblockOffset, superblockSize), le, &s)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || err == nil && s.Magic != superblockMagic {
		err = errors.New("not an ext4 file system")
	}
	return s, err
}

func openVolume(disk io.ReaderAt) (*volume, error) {
	s, err := readSuperblock(disk)
	if err != nil {
		return nil, err
	}
	v := &volume{disk: disk, super: s, descriptorSize: 32, tables: map[int64]int64{}}
	v.blockSize, v.blocks = 1024<<min(s.LogBlockSize, 16), int64(s.BlocksLow)
	if s.Incompat&incompat64Bit != 0 {
		v.descriptorSize, v.blocks = int64(s.DescriptorSize), v.blocks|int64(s.BlocksHigh&0xffff)<<32
	}
	const readable = incompatFileType | incompatMetaGroups | incompatExtents | incompat64Bit |
		incompatFlexGroups | incompatChecksumSeed | incompatLargeDirs
	switch {
	case s.Incompat&incompatRecover != 0:
		return nil, errors.New("the ext4 file system was not unmounted and its journal must be replayed; run e2fsck on it")
	case s.Incompat&^readable != 0 || s.ROCompat&roCompatBigAlloc != 0:
		return nil, fmt.Errorf("the ext4 file system uses features that cannot be read here (incompatible %#x, read-only %#x)",
			s.Incompat&^readable, s.ROCompat&roCompatBigAlloc)
	case v.blockSize > 32<<10, s.InodesPerGroup == 0, s.BlocksPerGroup == 0,
		s.InodeSize < oldInodeSize, int64(s.InodeSize) > v.blockSize,
		v.descriptorSize < 32, v.descriptorSize > v.blockSize:
		return nil, damaged("its superblock gives impossible sizes")
	}
	return v, nil
}

// read fills p from an offset after the start of a block.
func (v *volume) read(p []byte, block, offset int64) error {
	if block < 0 || block >= v.blocks {
		return damaged("block %d is outside it", block)
	}
	n, err := v.disk.ReadAt(p, block*v.blockSize+offset)
	switch {
	case n == len(p):
		return nil
	case errors.Is(err, io.EOF):
		return damaged("the disk ends before block %d", block)
	}
	return err
}

func (v *volume) inodeTable(group int64) (int64, error) {
	if table, ok := v.tables[group]; ok {
		return table, nil
	}
	perBlock := v.blockSize / v.descriptorSize
	index := group / perBlock
	block := superblockOffset/v.blockSize + 1 + index
	if first := index * perBlock; v.super.Incompat&incompatMetaGroups != 0 && index >= max(1, int64(v.super.FirstMetaGroup)) {
		// A grown file system keeps later descriptors in the groups they describe.
		block = int64(v.super.FirstDataBlock) + first*int64(v.super.BlocksPerGroup)
		if hasBackup(first) || v.super.ROCompat&roCompatSparseSuper == 0 {
			block++
		}
	}
	raw := make([]byte, descriptorSize)
	if err := v.read(raw[:min(descriptorSize, v.descriptorSize)], block, group%perBlock*v.descriptorSize); err != nil {
		return 0, err
	}
	var d groupDescriptor
	if _, err := binary.Decode(raw, le, &d); err != nil {
		return 0, err
	}
	v.tables[group] = int64(d.InodeTable) | int64(d.InodeTableHigh)<<32
	return v.tables[group], nil
}

// inode returns an inode and the room behind its fields, which may hold xattrs.
func (v *volume) inode(number uint32) (in inode, room []byte, err error) {
	if number == 0 || number > v.super.Inodes {
		return in, nil, damaged("there is no inode %d", number)
	}
	table, err := v.inodeTable(int64((number - 1) / v.super.InodesPerGroup))
	if err != nil {
		return in, nil, err
	}
	raw := make([]byte, v.super.InodeSize)
	if err := v.read(raw, table, int64((number-1)%v.super.InodesPerGroup)*int64(len(raw))); err != nil {
		return in, nil, err
	}
	end := oldInodeSize
	if len(raw) >= end+2 {
		end = min(len(raw), end+int(le.Uint16(raw[end:])))
	}
	var fields [oldInodeSize + inodeExtraSize]byte // those that it lacks are zero
	copy(fields[:], raw[:end])
	_, err = binary.Decode(fields[:], le, &in)
	return in, raw[end:], err
}
