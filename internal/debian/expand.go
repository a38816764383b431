package debian

import (
	"compress/bzip2"
	"context"
	"fmt"
	"io"
	"path"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/gondolin/gondolin/internal/xz"
)

// expand decompresses src as its name's extension says, up to limit bytes.
func expand(ctx context.Context, w io.Writer, src *io.SectionReader, name string, limit int64) error {
	w = &boundedWriter{ctx: ctx, w: w, limit: limit}
	var plain io.Reader = src
	switch extension := path.Ext(name); extension {
	case "", ".tar":
	case ".xz":
		return xz.Copy(ctx, w, src)
	case ".bz2":
		plain = bzip2.NewReader(src)
	case ".gz":
		inflater, err := gzip.NewReader(src)
		if err != nil {
			return err
		}
		plain = inflater
	case ".zst":
		decoder, err := zstd.NewReader(src, zstd.WithDecoderMaxWindow(256<<20))
		if err != nil {
			return err
		}
		defer decoder.Close()
		plain = decoder
	default:
		return fmt.Errorf("the compression %q is not supported; use xz, zstd, gzip or bzip2", extension)
	}
	_, err := io.Copy(w, plain)
	return err
}

type boundedWriter struct {
	ctx            context.Context
	w              io.Writer
	written, limit int64
}

func (b *boundedWriter) Write(p []byte) (int, error) {
	if b.written += int64(len(p)); b.written > b.limit {
		return 0, fmt.Errorf("it expands beyond the limit of %d MiB", b.limit>>20)
	}
	if b.ctx.Err() != nil {
		return 0, context.Cause(b.ctx)
	}
	return b.w.Write(p)
}
