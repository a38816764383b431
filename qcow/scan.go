package qcow

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Scan describes the first size bytes of source, such as a raw disk, as an Image
// that leaves out every aligned 64 KiB of zeros. It reads little of what is not
// zero, and nothing of the holes that source knows: those of an [*os.File], whose
// offset it moves, or of any source with a method NextData(offset int64) int64.
func Scan(ctx context.Context, source io.ReaderAt, size int64) (Image, error) {
	image := Image{Size: size, Source: source}
	const unit = int64(len(zeros))
	buffer := make([]byte, sectorSize)
	for offset := int64(0); ctx.Err() == nil; offset += unit {
		if offset = nextData(source, offset, size); offset >= size {
			return image, nil
		}
		offset -= offset % unit
		length := min(unit, size-offset)
		probe := buffer[:min(sectorSize, length)]
		err := readFull(source, probe, offset)
		if err == nil && isZero(probe) {
			buffer = append(buffer[:0], zeros[:]...)
			probe = buffer[:length]
			err = readFull(source, probe, offset)
		}
		if err != nil {
			return Image{}, err
		}
		if !isZero(probe) {
			image.Data = appendExtent(image.Data, Extent{offset, length})
		}
	}
	return Image{}, context.Cause(ctx)
}

func isZero(p []byte) bool { return bytes.Equal(p, zeros[:len(p)]) }

func appendExtent(extents []Extent, next Extent) []Extent {
	if n := len(extents); n > 0 && extents[n-1].end() == next.Offset {
		extents[n-1].Length += next.Length
		return extents
	}
	return append(extents, next)
}

func nextData(source io.ReaderAt, offset, size int64) int64 {
	switch source := source.(type) {
	case interface{ NextData(int64) int64 }:
		return max(offset, source.NextData(offset))
	case *os.File:
		next, err := source.Seek(offset, unix.SEEK_DATA)
		if err == nil {
			return next
		}
		// Only a hole is left. If the file is short, reading will say so.
		if info, statErr := source.Stat(); errors.Is(err, unix.ENXIO) && statErr == nil && info.Size() >= size {
			return size
		}
	}
	return offset
}
