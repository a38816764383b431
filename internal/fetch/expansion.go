package fetch

import (
	"fmt"
	"io"
	"sync/atomic"

	"github.com/gondolin/gondolin/internal/bytesize"
)

// Packed bytes may stand for freeExpansion bytes, and maxExpansion more for each.
const (
	freeExpansion = 8 * bytesize.GiB
	maxExpansion  = 200
)

// CheckExpansion refuses a small input that would fill the disk.
func CheckExpansion(packed, plain int64) error {
	if (plain-freeExpansion)/maxExpansion > packed {
		return fmt.Errorf("%s of it unpack to %s, beyond the limit of %s and %d times the packed size",
			bytesize.Format(packed), bytesize.Format(plain), bytesize.Format(freeExpansion), maxExpansion)
	}
	return nil
}

// Expansion applies [CheckExpansion] to the bytes that have really passed a
// decompressor, since the size that a source claims proves nothing.
type Expansion struct{ packed, plain atomic.Int64 }

// Packed wraps the decompressor's input.
func (e *Expansion) Packed(r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		e.packed.Add(int64(n))
		return n, err
	})
}

// Plain wraps the decompressor's output.
func (e *Expansion) Plain(r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		if excess := CheckExpansion(e.packed.Load(), e.plain.Add(int64(n))); excess != nil {
			return 0, excess
		}
		return n, err
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
