package ext4

// geometry is the division of a disk into block groups.
type geometry struct {
	blocks, groups   int64
	descriptorBlocks int64
	inodesPerGroup   int64
}

const (
	usualInodesPerGroup = 8192 // one for each 16 KiB, as mke2fs chooses
	maxInodesPerGroup   = 8 * blockSize
	// minGroupBlocks is the least that a last, partial group must offer.
	minGroupBlocks = 64
)

func newGeometry(size, inodes int64) geometry {
	g := geometry{blocks: size / blockSize}
	g.groups = divideUp(g.blocks, blocksPerGroup)
	g.descriptorBlocks = divideUp(g.groups*descriptorSize, blockSize)
	if last := g.groups - 1; g.blocksIn(last) < g.backupBlocks(last)+minGroupBlocks {
		return newGeometry(last*blocksPerGroup*blockSize, inodes)
	}
	// A tree of very many small files gets more inodes, with a quarter to spare.
	wanted := divideUp(inodes+inodes/4, g.groups*inodesPerBlock) * inodesPerBlock
	g.inodesPerGroup = min(max(usualInodesPerGroup, wanted), maxInodesPerGroup)
	return g
}

func (g geometry) blocksIn(group int64) int64 {
	return min(blocksPerGroup, g.blocks-group*blocksPerGroup)
}

// backupBlocks is the room that a group gives to the superblock and descriptors.
func (g geometry) backupBlocks(group int64) int64 {
	if hasBackup(group) {
		return 1 + g.descriptorBlocks
	}
	return 0
}

func (g geometry) tableBlocks() int64 { return g.inodesPerGroup / inodesPerBlock }

// journalBlocks follows mke2fs up to 128 MiB. An unused journal is all zeros and
// takes no room in the image.
func (g geometry) journalBlocks() int64 {
	for _, tier := range [...]struct{ below, blocks int64 }{
		{32 << 10, 1024}, {256 << 10, 4096}, {512 << 10, 8192}, {4096 << 10, 16384},
	} {
		if g.blocks < tier.below {
			return tier.blocks
		}
	}
	return 32768
}

// span is a run of blocks.
type span struct{ start, count int64 }

// allocator hands out blocks in ascending order, around the backups. It goes on
// past the end of the disk, which tells how much is missing. No span that it
// returns crosses from one group into the next.
type allocator struct {
	geometry
	next int64
	used []span
}

// take returns up to count blocks.
func (a *allocator) take(count int64) span {
	group := a.next / blocksPerGroup
	a.next = max(a.next, group*blocksPerGroup+a.backupBlocks(group))
	s := span{a.next, min(count, (group+1)*blocksPerGroup-a.next)}
	a.next += s.count
	if n := len(a.used); n > 0 && a.used[n-1].start+a.used[n-1].count == s.start && s.start%blocksPerGroup != 0 {
		a.used[n-1].count += s.count
	} else {
		a.used = append(a.used, s)
	}
	return s
}

// takeWhole returns the first of count adjacent blocks.
func (a *allocator) takeWhole(count int64) int64 {
	if left := blocksPerGroup - a.next%blocksPerGroup; left < count {
		a.next += left
	}
	return a.take(count).start
}
