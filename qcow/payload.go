package qcow

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"
)

// Payloads lie where QEMU keeps the memory of its own snapshots: in clusters
// that the tables map beyond the end of the disk. So they are sparse and
// reference-counted like all other data, and no guest can address them.
//
// A header extension lists them: a version byte, and for each payload its offset
// and size (64 bits each), the length of its name (8 bits) and the name.
const (
	extensionPayloads = 0x474e4450 // "GNDP"
	payloadsVersion   = 1
	payloadEntrySize  = 17
)

// Payload is a named file that travels inside an image, outside its disk.
type Payload struct {
	Name   string // 1 to 255 bytes
	Source io.ReaderAt
	Size   int64
}

func (l *layout) addPayloads(ctx context.Context, payloads []Payload) error {
	if len(payloads) == 0 {
		return nil
	}
	list, end := []byte{payloadsVersion}, l.size
	for i, payload := range payloads {
		taken := slices.ContainsFunc(payloads[:i], func(p Payload) bool { return p.Name == payload.Name })
		if taken || payload.Name == "" || len(payload.Name) > math.MaxUint8 {
			return fmt.Errorf("payload %q: a name must be unique and have 1 to 255 bytes", payload.Name)
		}
		base := roundUp(end, l.tableSpan())
		image, err := payload.image(ctx)
		if err == nil {
			err = l.addData(base, image)
		}
		if err != nil {
			return fmt.Errorf("payload %q: %w", payload.Name, err)
		}
		list = be.AppendUint64(be.AppendUint64(list, uint64(base)), uint64(payload.Size))
		list = append(append(list, byte(len(payload.Name))), payload.Name...)
		end = base + payload.Size
	}
	l.extensions = append(slices.Clip(l.extensions), Extension{extensionPayloads, list})
	return nil
}

func (p Payload) image(ctx context.Context) (Image, error) {
	if r, ok := p.Source.(*Reader); ok && r.size == p.Size {
		return r.Image(ctx)
	}
	return Scan(ctx, p.Source, p.Size)
}

// Payload returns a reader of the payload with the given name. If there is none
// the error matches [fs.ErrNotExist].
func (r *Reader) Payload(name string) (*Reader, error) {
	list, _ := r.Extension(extensionPayloads)
	if len(list) > 0 && list[0] != payloadsVersion {
		return nil, fmt.Errorf("the image's payloads have format version %d and this release reads version %d; upgrade gondolin", list[0], payloadsVersion)
	}
	for list = list[min(1, len(list)):]; len(list) > 0; {
		if len(list) < payloadEntrySize || len(list) < payloadEntrySize+int(list[16]) {
			return nil, damaged("the list of payloads is cut short")
		}
		base, size, end := be.Uint64(list), be.Uint64(list[8:]), payloadEntrySize+int(list[16])
		if base < r.file.header.Size || base > maxSize || size > maxSize-base || base%uint64(r.file.tableSpan()) != 0 {
			return nil, damaged("a payload of %d bytes at %d", size, base)
		}
		if string(list[payloadEntrySize:end]) == name {
			return &Reader{file: r.file, base: int64(base), size: int64(size)}, nil
		}
		list = list[end:]
	}
	return nil, fmt.Errorf("payload %q: %w", name, fs.ErrNotExist)
}
