package debian

import (
	"context"
	"fmt"
	"io"
	"path"

	"github.com/gondolin/gondolin/internal/decompress"
	"github.com/gondolin/gondolin/internal/xz"
)

// expand decompresses a file of the archive, up to limit bytes.
func expand(ctx context.Context, w io.Writer, src *io.SectionReader, name string, limit int64) error {
	w = &boundedWriter{ctx: ctx, w: w, limit: limit}
	switch extension := path.Ext(name); extension {
	case ".xz":
		return xz.Copy(ctx, w, src)
	case "", ".tar", ".bz2", ".gz", ".zst":
		plain, err := decompress.NewReader(src)
		if err != nil {
			return err
		}
		defer plain.Close()
		_, err = io.Copy(w, plain)
		return err
	default:
		return fmt.Errorf("the compression %q is not supported; use xz, zstd, gzip or bzip2", extension)
	}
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
