package meta

import (
	"crypto/sha1"
	"encoding/base64"
	"encoding/hex"
	"strings"
)

// Checksum writes a SHA-1 in apk's notation.
func Checksum(sum [sha1.Size]byte) string { return "Q1" + base64.StdEncoding.EncodeToString(sum[:]) }

// NormalChecksum rewrites any of apk's spellings of a SHA-1 as [Checksum] would,
// so that equal sums are equal strings. It leaves other text alone.
func NormalChecksum(text string) string {
	var sum []byte
	if digits, ok := strings.CutPrefix(text, "Q1"); ok {
		sum, _ = base64.StdEncoding.DecodeString(digits)
	} else if digits, ok := strings.CutPrefix(text, "X1"); ok {
		sum, _ = hex.DecodeString(digits)
	}
	if len(sum) != sha1.Size {
		return text
	}
	return Checksum([sha1.Size]byte(sum))
}
