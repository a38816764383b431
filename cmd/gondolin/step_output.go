package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"

	"github.com/acarl005/stripansi"

	"github.com/gondolin/gondolin/build"
	"github.com/gondolin/gondolin/internal/guest/wire"
	"github.com/gondolin/gondolin/runtime/audit"
)

// These bound what a step can make us hold.
const (
	maxOutputLine = 16 << 10
	maxHeldLines  = 20
	maxRefusals   = 20
)

// shownRunner streams what each step prints.
type shownRunner struct {
	build.Runner
	out io.Writer
	// quiet shows only the last lines, and only of a step that fails.
	quiet bool
}

func (r shownRunner) Run(ctx context.Context, command build.Command, layer io.Writer) error {
	var held []string
	show := func(line string) { _, _ = io.WriteString(r.out, line) } // a closed stderr must not fail the step
	output := &stepOutput{emit: show}
	if r.quiet {
		output.emit = func(line string) { held = append(held[max(0, len(held)-maxHeldLines+1):], line) }
	}
	command.Output = output
	err := r.Runner.Run(ctx, command, layer)
	if output.flush(); err != nil && len(held) > 0 {
		show(strings.Join(held, ""))
	}
	return err
}

// warnOfRefusals names each host that a step was refused, since many tools hide
// the gateway's answer.
func warnOfRefusals(log *slog.Logger) audit.Sink {
	var mu sync.Mutex
	seen := map[string]bool{}
	return func(record audit.Record) {
		mu.Lock()
		defer mu.Unlock()
		if record.Verdict != audit.Deny || record.Host == "" || seen[record.Host] || len(seen) >= maxRefusals {
			return
		}
		seen[record.Host] = true
		remedy := record.Remedy
		if strings.Contains(remedy, "--allow-host") {
			remedy = "add it to the step's network"
		}
		log.Warn(strings.TrimSuffix(fmt.Sprintf("a step was refused %s: %s; %s", record.Host, record.Reason, remedy), "; "))
	}
}

// stepOutput passes on whole lines, set off from gondolin's own and without the
// control codes by which a guest could steer the terminal.
type stepOutput struct {
	emit func(line string)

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
	o.emit("  | " + wire.Printable(stripansi.Strip(text[strings.LastIndexByte(text, '\r')+1:])) + "\n")
	o.line = o.line[:0]
}
