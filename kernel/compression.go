package kernel

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/gondolin/gondolin/internal/xz"
)

// maxExpanded bounds a kernel, a module or a configuration. A distribution's
// kernel is about 60 MiB.
const maxExpanded = 512 << 20

const (
	gzipMagic = "\x1f\x8b\x08"
	zstdMagic = "\x28\xb5\x2f\xfd"
	lz4Magic  = "\x02\x21\x4c\x18" // the legacy frame, the only one that Linux reads
)

var errTooLarge = fmt.Errorf("it expands beyond the limit of %d MiB", maxExpanded>>20)

func hasMagic(data []byte, offset int, magic string) bool {
	return len(data) >= offset && bytes.HasPrefix(data[offset:], []byte(magic))
}

// expand undoes the compressions that kernels and modules come in, and returns
// other data as it is. It ignores what follows, as Linux appends a size.
func expand(data []byte) ([]byte, error) {
	var reader io.Reader
	switch source := bytes.NewReader(data); {
	case hasMagic(data, 0, gzipMagic):
		inflater, err := gzip.NewReader(source)
		if err != nil {
			return nil, err
		}
		inflater.Multistream(false)
		reader = inflater
	case hasMagic(data, 0, zstdMagic):
		decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxExpanded/2))
		if err != nil {
			return nil, err
		}
		defer decoder.Close()
		reader = decoder
	case hasMagic(data, 0, xz.Magic):
		decoder, err := xz.NewReader(source)
		if err != nil {
			return nil, err
		}
		reader = decoder
	case hasMagic(data, 0, lz4Magic):
		return expandLZ4(data[len(lz4Magic):])
	default:
		return data, nil
	}
	plain := bytes.NewBuffer(make([]byte, 0, min(5*len(data), maxExpanded)))
	n, err := plain.ReadFrom(io.LimitReader(reader, maxExpanded+1))
	switch {
	case n > maxExpanded:
		return nil, errTooLarge
	case err != nil && !errors.Is(err, zstd.ErrMagicMismatch):
		return nil, err
	}
	return plain.Bytes(), nil
}

// expandLZ4 reads blocks that each follow their length.
func expandLZ4(data []byte) ([]byte, error) {
	plain, block := make([]byte, 0, min(5*len(data), maxExpanded)), make([]byte, 8<<20)
	for len(data) > 4 {
		length := int64(binary.LittleEndian.Uint32(data))
		if data = data[4:]; length > int64(len(data)) {
			return nil, io.ErrUnexpectedEOF
		}
		n, err := lz4.UncompressBlock(data[:length], block)
		if err != nil {
			return nil, err
		}
		if plain, data = append(plain, block[:n]...), data[length:]; len(plain) > maxExpanded {
			return nil, errTooLarge
		}
	}
	return plain, nil
}
