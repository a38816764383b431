package sandboxes

import (
	"os"
	"sync"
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
