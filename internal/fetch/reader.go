package fetch

import (
	"context"
	"fmt"
	"io"
)

// Limit returns a reader that fails, rather than ends, beyond limit bytes.
func Limit(r io.Reader, limit int64) io.Reader { return &limitReader{r: r, limit: limit} }

type limitReader struct {
	r           io.Reader
	read, limit int64
}

func (l *limitReader) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	if l.read += int64(n); l.read > l.limit {
		return 0, fmt.Errorf("it is larger than the limit of %d bytes", l.limit)
	}
	return n, err
}

// Cancellable returns a reader that fails once ctx has ended.
func Cancellable(ctx context.Context, r io.Reader) io.Reader { return contextReader{ctx, r} }

type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if c.ctx.Err() != nil {
		return 0, context.Cause(c.ctx)
	}
	return c.r.Read(p)
}
