package alpine

// For the tests that import package build, which imports this one.
var (
	Must         = must
	RealTree     = realTree
	WantSameTree = wantSameTree
)
