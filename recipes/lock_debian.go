package recipes

import "github.com/gondolin/gondolin/cache"

// LockedDebian pins the packages of a recipe's debian block.
type LockedDebian struct {
	// Suite is the release's code name, such as bookworm.
	Suite string `json:"suite"`
	// Built is the date, in seconds since 1970, of the newest signed release
	// that supplied a package.
	Built int64 `json:"built,omitempty"`
	// Packages are in the order in which they are unpacked.
	Packages []LockedDeb `json:"packages"`
}

// LockedDeb pins one Debian package.
type LockedDeb struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Architecture is amd64, arm64 or all.
	Architecture string `json:"architecture"`
	// Suite is the one whose index listed the package, such as bookworm-security.
	Suite string `json:"suite"`
	// Path starts at the repository's root.
	Path   string       `json:"path"`
	Digest cache.Digest `json:"digest"`
	Size   int64        `json:"size"`
}
