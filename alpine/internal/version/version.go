// Package version orders Alpine package versions, which have the form
//
//	number{.number}[letter]{_suffix[number]}[~hash][-rnumber]
package version

import (
	"cmp"
	"slices"
	"strings"
)

// kind is the role of one part of a version. Where two versions go on with
// different kinds, the kind that is listed first marks the newer one.
type kind int

const (
	first kind = iota
	number
	letter
	suffix
	suffixNumber
	hash
	revision
	end
	invalid
)

// suffixes are in ascending order; the empty one stands for the release itself.
var suffixes = []string{"alpha", "beta", "pre", "rc", "", "cvs", "svn", "git", "hg", "p"}

const digits = "0123456789"

// cursor steps through the parts of a version.
type cursor struct {
	kind kind
	text string
	rest string
	// dated is set for a number after the letter, as in 7.4.0p1. apk has since
	// dropped that form, but its older releases have such packages.
	dated bool
}

func start(version string) cursor {
	var c cursor
	c.take(first, version, digits)
	return c
}

// take makes the leading run of allowed characters the current part.
func (c *cursor) take(k kind, from, allowed string) {
	n := 0
	for n < len(from) && strings.IndexByte(allowed, from[n]) >= 0 {
		n++
	}
	c.kind, c.text, c.rest = k, from[:n], from[n:]
	if n == 0 || k == suffix && !slices.Contains(suffixes, c.text) {
		c.kind = invalid
	}
}

func (c *cursor) next() {
	if c.rest == "" {
		c.kind = end
		return
	}
	switch lead := c.rest[0]; {
	case lead == '.' && c.kind <= number:
		c.take(number, c.rest[1:], digits)
	case 'a' <= lead && lead <= 'z' && c.kind <= number:
		c.kind, c.text, c.rest = letter, c.rest[:1], c.rest[1:]
	case lead == '_' && c.kind <= suffixNumber:
		c.take(suffix, c.rest[1:], "abcdefghijklmnopqrstuvwxyz")
	case lead == '~' && c.kind < hash:
		c.take(hash, c.rest[1:], digits+"abcdef")
	case strings.HasPrefix(c.rest, "-r") && c.kind < revision:
		c.take(revision, c.rest[2:], digits)
	case c.kind == letter:
		c.dated = true
		c.take(number, c.rest, digits)
	case c.kind == suffix:
		c.take(suffixNumber, c.rest, digits)
	default:
		c.kind = invalid
	}
}

func (c *cursor) atPrerelease() bool {
	return c.kind == suffix && slices.Index(suffixes, c.text) < slices.Index(suffixes, "")
}

// Check reports whether all of version can be compared, and whether it also has
// the form that today's apk accepts.
func Check(version string) (readable, current bool) {
	c := start(version)
	for c.kind < end {
		c.next()
	}
	return c.kind == end, c.kind == end && !c.dated
}

// Compare returns -1, 0 or 1 as a is older than, equal to or newer than b.
func Compare(a, b string) int { return compare(a, b, false) }

// ComparePrefix is like [Compare], but a is equal to b if it starts with all of b's parts.
func ComparePrefix(a, b string) int { return compare(a, b, true) }

func compare(versionA, versionB string, prefix bool) int {
	a, b := start(versionA), start(versionB)
	for a.kind == b.kind && a.kind < end {
		if order := compareParts(a.kind, a.text, b.text); order != 0 {
			return order
		}
		a.next()
		b.next()
	}
	switch {
	case a.kind == b.kind, prefix && b.kind == end:
		return 0
	case a.atPrerelease():
		return -1
	case b.atPrerelease():
		return 1
	}
	return cmp.Compare(b.kind, a.kind)
}

func compareParts(k kind, a, b string) int {
	switch {
	case k == suffix:
		return cmp.Compare(slices.Index(suffixes, a), slices.Index(suffixes, b))
	case k == letter, k == hash:
		return strings.Compare(a, b)
	case k == number && (a[0] == '0' || b[0] == '0'): // a fraction: 1.05 < 1.1
		return strings.Compare(a, b)
	}
	a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}
