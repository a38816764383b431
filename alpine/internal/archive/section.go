// Package archive reads and verifies apk's version 2 files. Each is a chain of
// gzip streams, here called sections, that hold tar entries:
//
//	index:   signatures, index
//	package: signatures, control, data
//
// A signature covers the compressed bytes of the section after it, and a
// package's control section holds the SHA-256 of the compressed data section.
package archive

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/gondolin/gondolin/internal/bytesize"
)

// Limits on what a section may unpack to.
const (
	maxControlBytes = 16 << 20
	maxIndexBytes   = 256 << 20
	maxDataBytes    = 32 << 30
	maxMembers      = 64
)

// member is a file in a section other than the data section.
type member struct{ name, content string }

// readSection unpacks the gzip stream at the start of r, and returns its compressed length.
func readSection(r *io.SectionReader, limit int64) (members []member, length int64, err error) {
	// The inflater takes no byte more than it needs from a buffered reader.
	buffered := bufio.NewReaderSize(r, 32<<10)
	if magic, _ := buffered.Peek(3); string(magic) == "ADB" {
		return nil, 0, errors.New("it is in apk's version 3 format, which is not supported; use version 2 files, as Alpine's releases do")
	}
	inflated, err := gzip.NewReader(buffered)
	if err != nil {
		return nil, 0, damaged(err)
	}
	inflated.Multistream(false)
	bounded := &io.LimitedReader{R: inflated, N: limit + 1}
	members, err = readMembers(bounded)
	if bounded.N == 0 {
		return nil, 0, tooLarge(limit)
	}
	if err != nil {
		return nil, 0, damaged(err)
	}
	offset, err := r.Seek(0, io.SeekCurrent)
	return members, offset - int64(buffered.Buffered()), err
}

func readMembers(r io.Reader) ([]member, error) {
	var members []member
	for entries := tar.NewReader(r); len(members) <= maxMembers; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, r) // gzip's checksum comes last
			return members, err
		} else if err != nil {
			return nil, err
		}
		if header.Size > maxIndexBytes {
			return nil, tooLarge(maxIndexBytes)
		}
		var content strings.Builder
		content.Grow(int(min(header.Size, maxControlBytes)))
		if _, err := io.Copy(&content, entries); err != nil {
			return nil, err
		}
		members = append(members, member{header.Name, content.String()})
	}
	return nil, fmt.Errorf("a section has more than %d files", maxMembers)
}

func damaged(cause error) error { return fmt.Errorf("it is damaged, or not an apk file: %w", cause) }

func tooLarge(limit int64) error {
	return fmt.Errorf("a section unpacks to more than the limit of %s", bytesize.Format(limit))
}

// from returns a reader of the bytes of r from offset on.
func from(r *io.SectionReader, offset int64) *io.SectionReader {
	return io.NewSectionReader(r, offset, r.Size()-offset)
}
