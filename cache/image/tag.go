package image

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gondolin/gondolin/cache"
)

// A tag is one pin for each architecture, so that builds for two of them never
// write the same file. The first digest of the pin is the image's ID.
const tagPinPrefix = "tag/"

const maxTagLength = 512

func tagPin(tag string, arch Arch) string { return tagPinPrefix + string(arch) + "/" + tag }

// ParseTag checks a tag and returns its full form: "tools" is "tools:latest".
func ParseTag(name string) (string, error) {
	_, notDigest := cache.ParseDigest(name)
	var fault string
	switch {
	case name == "" || len(name) > maxTagLength:
		fault = fmt.Sprintf("it needs 1 to %d characters", maxTagLength)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		fault = "it holds a character that cannot be printed"
	case notDigest == nil || strings.HasPrefix(name, "sha256:"):
		fault = "it looks like an image ID"
	case strings.ContainsAny(name[:1], "./-: ") || strings.ContainsAny(name[len(name)-1:], "/: "):
		fault = "it starts or ends with punctuation"
	case !strings.Contains(name[strings.LastIndex(name, "/")+1:], ":"):
		return name + ":latest", nil
	default:
		return name, nil
	}
	return "", fmt.Errorf("%q cannot be a tag: %s; use NAME or NAME:VERSION", name, fault)
}

// Tag makes a name mean img on the image's architecture, saving the image first
// if the store lacks it. What the name means on the other architecture stays.
func Tag(ctx context.Context, store *cache.Store, img *Image, name string) error {
	tag, err := ParseTag(name)
	if err != nil {
		return err
	}
	if img, err = Save(ctx, store, img); err != nil {
		return err
	}
	return store.Pin(tagPin(tag, img.Manifest.Arch), img.Digests()...)
}

// candidates returns arch alone or, if it is empty, both with the host's first.
func candidates(arch Arch) []Arch {
	switch {
	case arch != "":
		return []Arch{arch}
	case HostArch() == ARM64:
		return []Arch{ARM64, AMD64}
	}
	return []Arch{AMD64, ARM64}
}

// tagged returns the IDs that a name means, in the order of candidates.
func tagged(store *cache.Store, name string, arch Arch) (ids []cache.Digest, err error) {
	tag, err := ParseTag(name)
	if err != nil {
		return nil, nil // then it is some other kind of reference
	}
	for _, candidate := range candidates(arch) {
		digests, err := store.Pinned(tagPin(tag, candidate))
		if err != nil && !errors.Is(err, cache.ErrNotFound) {
			return nil, err
		}
		if len(digests) > 0 {
			ids = append(ids, digests[0])
		}
	}
	return ids, nil
}
