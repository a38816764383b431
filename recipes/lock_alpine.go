package recipes

import "github.com/gondolin/gondolin/cache"

// LockedAlpine is a resolved Alpine installation for one architecture.
type LockedAlpine struct {
	// Release is the branch that the mirror was asked for, such as "v3.23" or
	// "edge". It is empty when the recipe lists its own repositories.
	Release string `json:"release,omitempty"`
	// World is what apk is told was asked for: the recipe's packages, and
	// those of an Alpine base.
	World []string `json:"world"`
	// Keys signed the indexes and local files. The image's apk is given them too.
	Keys []LockedAlpineKey `json:"keys,omitempty"`
	// Remove names the packages of the base that have to go.
	Remove []string `json:"remove,omitempty"`
	// Packages are in install order. Those that the base already has are left out.
	Packages []LockedAPK `json:"packages"`
}

// LockedAlpineKey is a public signing key, under the file name that signatures cite.
type LockedAlpineKey struct {
	Name string `json:"name"`
	PEM  string `json:"pem"`
}

// LockedAPK is one Alpine package.
type LockedAPK struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Repository is a path below the mirror ("v3.23/main"), or "#N" for the
	// recipe's Nth repository, counting from 1. It is empty for a local file.
	Repository string `json:"repository,omitempty"`
	// Tag is the tag of the repository, without "@", if only a tagged one has the package.
	Tag string `json:"tag,omitempty"`
	// Checksum is the digest of the control section in apk's notation. That
	// section holds the SHA-256 of the files, so it pins the whole package.
	Checksum string `json:"checksum"`
	// Digest is the SHA-256 of a local file.
	Digest cache.Digest `json:"digest,omitzero"`
	// Size is that of the .apk file, in bytes.
	Size int64 `json:"size"`
	// BuildTime is in seconds since 1970.
	BuildTime int64  `json:"buildTime,omitempty"`
	License   string `json:"license,omitempty"`
	Origin    string `json:"origin,omitempty"`
}
