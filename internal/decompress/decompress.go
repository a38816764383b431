// Package decompress reads gzip, zstd, xz and bzip2 streams, telling them apart
// by their first bytes, since file names and media types often mislead.
package decompress

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/therootcompany/xz"
)

// HeadSize is how many bytes [Detect] needs.
const HeadSize = 10

// maxWindow is the zstd tool's own limit, which `zstd --long` stays within.
const maxWindow = 128 << 20

type opener func(io.Reader) (io.ReadCloser, error)

// Detect reports whether a stream that starts with head is compressed.
func Detect(head []byte) bool { return choose(head) != nil }

// NewReader returns r's bytes, decompressed if they are compressed. Closing the
// result leaves r open.
func NewReader(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 256<<10)
	head, err := buffered.Peek(HeadSize)
	if err != nil && err != io.EOF {
		return nil, err
	}
	if open := choose(head); open != nil {
		return open(buffered)
	}
	return io.NopCloser(buffered), nil
}

func choose(head []byte) opener {
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch {
	case starts("\x1f\x8b\x08"):
		return func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) }
	case starts("\x28\xb5\x2f\xfd"), len(head) >= 4 && head[0]&0xf0 == 0x50 && string(head[1:4]) == "\x2a\x4d\x18": // or a skippable frame
		return func(r io.Reader) (io.ReadCloser, error) {
			// Without goroutines of its own, the decoder never touches r after Close.
			decoder, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false))
			if err != nil {
				return nil, err
			}
			return decoder.IOReadCloser(), nil
		}
	case starts("\xfd7zXZ\x00"):
		return func(r io.Reader) (io.ReadCloser, error) {
			decoder, err := xz.NewReader(r, maxWindow)
			return io.NopCloser(decoder), err
		}
	case starts("BZh") && len(head) >= HeadSize && string(head[4:HeadSize]) == "1AY&SY":
		return func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(bzip2.NewReader(r)), nil }
	}
	return nil
}
