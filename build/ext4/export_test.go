package ext4

// For the tests that boot a guest, which import the builder and so cannot be in
// this package.
var (
	Sampler = sampler
	Must    = must
	Epoch   = epoch
)
