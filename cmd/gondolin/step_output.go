package main

import (
	"bytes"
	"context"
	"io"
	"strings"
	"sync"
	"unicode"

	"github.com/acarl005/stripansi"

	"github.com/gondolin/gondolin/build"
)

// maxOutputLine bounds what a step that never ends its line makes us hold.
const maxOutputLine = 16 << 10

// shownRunner streams what each step prints.
type shownRunner struct {
	build.Runner
	out io.Writer
}

func (r shownRunner) Run(ctx context.Context, command build.Command, layer io.Writer) error {
	output := &stepOutput{out: r.out}
	defer output.flush()
	command.Output = output
	return r.Runner.Run(ctx, command, layer)
}

// stepOutput passes on whole lines, set off from gondolin's own and without the
// control codes by which a guest could steer the terminal.
type stepOutput struct {
	out io.Writer

	mu   sync.Mutex
	line []byte
}

func (o *stepOutput) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for piece := range bytes.Lines(p) {
		if o.line = append(o.line, piece...); piece[len(piece)-1] == '\n' || len(o.line) >= maxOutputLine {
			o.printLine()
		}
	}
	return len(p), nil
}

func (o *stepOutput) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.line) > 0 {
		o.printLine()
	}
}

func (o *stepOutput) printLine() {
	// Of a line that redraws itself, a terminal would show the last state.
	text := strings.TrimRight(string(o.line), "\r\n")
	text = stripansi.Strip(text[strings.LastIndexByte(text, '\r')+1:])
	text = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' {
			return -1
		}
		return r
	}, text)
	_, _ = io.WriteString(o.out, "  | "+text+"\n") // a closed stderr must not fail the step
	o.line = o.line[:0]
}
