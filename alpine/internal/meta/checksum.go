package meta

import (
	"crypto/sha1"
	"encoding/base64"
)

// Checksum writes a SHA-1 in apk's notation.
func Checksum(sum [sha1.Size]byte) string { return "Q1" + base64.StdEncoding.EncodeToString(sum[:]) }
