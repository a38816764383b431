package qcow

import (
	"context"
	"io"

	"golang.org/x/sync/errgroup"
)

const (
	// chunkSize is large enough to make system calls cheap, and small enough
	// for a chunk to be still in the processor's cache when it is hashed.
	chunkSize      = 512 << 10
	chunksInFlight = 4
)

// copyRuns writes the runs' data to w, reading ahead on a second goroutine.
func copyRuns(ctx context.Context, w io.Writer, g geometry, runs []run) error {
	if len(runs) == 0 {
		return context.Cause(ctx)
	}
	free, filled := make(chan []byte, chunksInFlight), make(chan []byte, chunksInFlight)
	for range chunksInFlight {
		free <- make([]byte, chunkSize)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(filled)
		for _, r := range runs {
			for offset, end := r.from, r.from+r.count<<g; r.source != nil && offset < end; offset += chunkSize {
				select {
				case chunk := <-free:
					chunk = chunk[:min(chunkSize, end-offset)]
					if err := readPadded(r.source, chunk, offset); err != nil {
						return err
					}
					filled <- chunk
				case <-ctx.Done():
					return context.Cause(ctx)
				}
			}
		}
		return context.Cause(ctx)
	})
	group.Go(func() error {
		for chunk := range filled {
			if _, err := w.Write(chunk); err != nil {
				return err
			}
			free <- chunk
		}
		return nil
	})
	return group.Wait()
}

// readPadded fills p from source, and with zeros beyond its size.
func readPadded(source *io.SectionReader, p []byte, offset int64) error {
	n := min(int64(len(p)), max(0, source.Size()-offset))
	clear(p[n:])
	return readFull(source, p[:n], offset)
}
