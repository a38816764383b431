package sandboxes

import (
	"context"
	"io"
	"os"
	"sync"
	"time"

	"github.com/gondolin/gondolin/internal/guest/wire"
)

const maxLogSize = 4 << 20

// Log is a sandbox's log. When it is full it starts afresh, so that a guest
// cannot fill the host's disk through its console.
type Log struct {
	mu   sync.Mutex
	file *os.File
	size int64
}

// OpenLog appends to the sandbox's log.
func (c *Claim) OpenLog() (*Log, error) {
	file, err := os.OpenFile(c.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	log := &Log{file: file}
	if info, err := file.Stat(); err == nil {
		log.size = info.Size()
	}
	return log, nil
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size > maxLogSize && l.file.Truncate(0) == nil {
		l.size = 0
		_, _ = l.file.WriteString("[the log was full; earlier lines are gone]\n")
	}
	n, err := l.file.Write(p)
	l.size += int64(n)
	return n, err
}

// Close closes the file.
func (l *Log) Close() error { return l.file.Close() }

// PrintLog writes a sandbox's log, made safe for a terminal. With follow it goes
// on until the sandbox stops.
func (r Registry) PrintLog(ctx context.Context, w io.Writer, ref string, follow bool) error {
	entry, err := r.Find(ctx, ref)
	if err != nil {
		return err
	}
	file, err := os.Open(entry.LogPath())
	if err != nil {
		return err
	}
	defer file.Close()
	for offset := int64(0); ; {
		if info, err := file.Stat(); err == nil && info.Size() < offset {
			offset = 0 // It was full.
		}
		text, err := io.ReadAll(io.NewSectionReader(file, offset, 2*maxLogSize))
		if err != nil {
			return err
		}
		offset += int64(len(text))
		if _, err := io.WriteString(w, wire.Printable(string(text))); err != nil || !follow || entry.State == Stopped {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(200 * time.Millisecond):
		}
		entry, err = r.Find(ctx, entry.ID)
		follow = err == nil
	}
}
