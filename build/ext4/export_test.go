package ext4

import (
	"testing"

	"github.com/gondolin/gondolin/build/fstree"
)

// For the tests that import the builder, and so cannot be in this package.
var (
	Sampler = sampler
	Epoch   = epoch
)

// ThroughDisk returns tree as it reads back from a disk that e2fsck accepts.
func ThroughDisk(t *testing.T, tree *fstree.Tree) *fstree.Tree {
	return readRaw(t, roundTrip(t, tree, Options{}))
}
