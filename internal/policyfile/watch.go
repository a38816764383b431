package policyfile

import (
	"bytes"
	"context"
	"io"
	"os"
	"time"

	"github.com/gondolin/gondolin/internal/document"
)

const (
	// Polling, unlike notification, also sees a replaced link or a network folder.
	pollInterval = 200 * time.Millisecond
	maxWatched   = 16 << 20
)

// Watcher follows the edits of a policy file.
type Watcher struct {
	path string
	last []byte
}

// Watch starts from the file as it is now, so call it before [Load].
func Watch(path string) *Watcher { return &Watcher{path, contentOf(path)} }

// contentOf is nil for what cannot be read again, such as a pipe.
func contentOf(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, maxWatched))
	return content
}

// Next waits for an edit, and returns the new policy or what is wrong with it. An
// edit counts once it has stood still, since half a file may lack its denials.
func (w *Watcher) Next(ctx context.Context) (*Policy, error) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for seen := w.last; ; {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-ticker.C:
		}
		current := contentOf(w.path)
		if current == nil || !bytes.Equal(current, seen) || bytes.Equal(current, w.last) {
			seen = current
			continue
		}
		w.last = current
		doc, err := document.Parse(w.path, current)
		if err != nil {
			return nil, err
		}
		return fromDocument(doc, w.path)
	}
}
