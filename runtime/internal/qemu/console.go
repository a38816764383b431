package qemu

import (
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/gondolin/gondolin/internal/guest/wire"
)

const (
	tailBytes = 16 << 10
	tailLines = 25
)

// consoleTail keeps the end of the console for error messages.
type consoleTail struct {
	copy io.Writer

	mu   sync.Mutex
	tail []byte
}

func (c *consoleTail) Write(p []byte) (int, error) {
	if c.copy != nil {
		_, _ = c.copy.Write(p) // A full disk must not stall the guest.
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tail = append(c.tail, p...)
	c.tail = c.tail[max(0, len(c.tail)-tailBytes):]
	return len(p), nil
}

// String returns the last lines, indented and safe to print.
func (c *consoleTail) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	text := strings.TrimSpace(wire.Printable(string(c.tail)))
	if text == "" {
		return ""
	}
	lines := strings.Split(text, "\n")
	// What led to a panic says more than the registers that follow it.
	if i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "Kernel panic") }); i >= 0 {
		lines = lines[:i+1]
	}
	return "    " + strings.Join(lines[max(0, len(lines)-tailLines):], "\n    ")
}
