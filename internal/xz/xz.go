// Package xz decompresses xz data, on several processors where the data allows.
//
// xz in Go gives some tens of megabytes a second, and is most of a cold build's
// work. A file that was compressed in parallel, as large Debian packages are,
// consists of independent blocks that state their sizes.
package xz

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"runtime"
	"slices"

	"github.com/therootcompany/xz"
	"golang.org/x/sync/errgroup"
)

// Magic opens xz data.
const Magic = "\xfd7zXZ\x00"

const (
	headerSize    = 12 // of a stream, and also the size of its footer
	maxDictionary = 256 << 20
	// Blocks wait in memory for their turn, so these bound the memory in use.
	maxBlock   = 32 << 20
	maxWorkers = 6
	maxIndex   = 1 << 20
)

// NewReader decompresses one stream from r, and ignores what follows it.
func NewReader(r io.Reader) (io.Reader, error) {
	reader, err := xz.NewReader(bufio.NewReaderSize(r, 64<<10), maxDictionary)
	if err != nil {
		return nil, err
	}
	reader.Multistream(false)
	return reader, nil
}

// Copy decompresses src into w.
func Copy(ctx context.Context, w io.Writer, src *io.SectionReader) error {
	header, blocks := readIndex(src)
	if len(blocks) < 2 {
		reader, err := xz.NewReader(bufio.NewReaderSize(src, 64<<10), maxDictionary)
		if err == nil {
			_, err = io.Copy(w, reader)
		}
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), maxWorkers))
	turn := make(chan struct{})
	close(turn)
	for _, b := range blocks {
		mine, next := turn, make(chan struct{})
		turn = next
		group.Go(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			data, err := b.decode(header, src)
			if err != nil {
				return err
			}
			select {
			case <-mine:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
			if _, err = w.Write(data); err == nil {
				close(next)
			}
			return err
		})
	}
	return group.Wait()
}

// A block's stored size leaves out its padding.
type block struct{ offset, stored, size int64 }

func padded(size int64) int64 { return (size + 3) &^ 3 }

// readIndex returns no blocks unless src is one whole stream of small blocks.
func readIndex(src *io.SectionReader) (header []byte, blocks []block) {
	header, footer := make([]byte, headerSize), make([]byte, headerSize)
	if _, err := src.ReadAt(header, 0); err != nil {
		return nil, nil
	}
	if _, err := src.ReadAt(footer, src.Size()-headerSize); err != nil || string(footer[10:]) != "YZ" {
		return nil, nil
	}
	indexSize := 4 * (int64(binary.LittleEndian.Uint32(footer[4:])) + 1)
	indexStart := src.Size() - headerSize - indexSize
	if indexSize > maxIndex || indexStart < headerSize {
		return nil, nil
	}
	index := bufio.NewReader(io.NewSectionReader(src, indexStart+1, indexSize-1))
	count, _ := binary.ReadUvarint(index) // A fault shows in the offsets.
	offset := int64(headerSize)
	for range count {
		stored, _ := binary.ReadUvarint(index)
		size, err := binary.ReadUvarint(index)
		if err != nil || stored > 2*maxBlock || size > maxBlock {
			return nil, nil
		}
		blocks = append(blocks, block{offset, int64(stored), int64(size)})
		offset += padded(int64(stored))
	}
	if offset != indexStart {
		return nil, nil
	}
	return header, blocks
}

// decode wraps the block in a stream of its own, so the decoder checks all of it.
func (b block) decode(header []byte, src io.ReaderAt) ([]byte, error) {
	index := binary.AppendUvarint(binary.AppendUvarint([]byte{0, 1}, uint64(b.stored)), uint64(b.size))
	for len(index)%4 != 0 {
		index = append(index, 0)
	}
	index = binary.LittleEndian.AppendUint32(index, crc32.ChecksumIEEE(index))
	footer := append(binary.LittleEndian.AppendUint32(nil, uint32(len(index)/4-1)), header[6:8]...)
	trailer := slices.Concat(index, binary.LittleEndian.AppendUint32(nil, crc32.ChecksumIEEE(footer)), footer, []byte("YZ"))

	reader, err := NewReader(io.MultiReader(bytes.NewReader(header), io.NewSectionReader(src, b.offset, padded(b.stored)), bytes.NewReader(trailer)))
	if err != nil {
		return nil, err
	}
	data := bytes.NewBuffer(make([]byte, 0, b.size+bytes.MinRead))
	if n, err := data.ReadFrom(io.LimitReader(reader, b.size+1)); err != nil {
		return nil, err
	} else if n != b.size {
		return nil, xz.ErrData
	}
	return data.Bytes(), nil
}
