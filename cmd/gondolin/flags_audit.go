package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/internal/guest/wire"
	"github.com/gondolin/gondolin/runtime/audit"
)

// maxRefusedHosts keeps a guest that scans from filling the screen.
const maxRefusedHosts = 50

// auditFlags write decisions to a file, and tell of refused hosts at exit.
type auditFlags struct{ path string }

func init() {
	registerFlags(stageLast, func() flagGroup { return &auditFlags{} })
	rememberAs["audit"] = absolutePath
}

func (f *auditFlags) define(flags *pflag.FlagSet) {
	flags.StringVar(&f.path, "audit", "", "append a JSON line for each decision on the network and on mounts to this `FILE`")
}

func (f *auditFlags) configure(_ context.Context, app *app, l *launch) error {
	refused := &refusedHosts{}
	l.onExit = append(l.onExit, func() { refused.print(app.stderr) })
	sinks := []audit.Sink{l.config.Audit, refused.note}
	if f.path != "" {
		file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return usageErrorf("--audit: %w", err)
		}
		writer := audit.NewWriter(file)
		sinks = append(sinks, writer.Record)
		l.onExit = append(l.onExit, func() {
			if err := errors.Join(writer.Err(), file.Close()); err != nil {
				app.log.Warn(err.Error())
			}
		})
	}
	l.config.Audit = func(record audit.Record) {
		for _, sink := range sinks {
			sink.Send(record)
		}
	}
	return nil
}

// refusedHosts collects what a flag would have allowed, since many tools hide
// the 403 that says so.
type refusedHosts struct {
	mu      sync.Mutex
	records []audit.Record
	more    bool
}

// note is an [audit.Sink].
func (r *refusedHosts) note(record audit.Record) {
	if record.Host == "" || record.Remedy == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case slices.ContainsFunc(r.records, func(old audit.Record) bool { return old.Host == record.Host && old.Remedy == record.Remedy }):
	case len(r.records) == maxRefusedHosts:
		r.more = true
	default:
		r.records = append(r.records, record)
	}
}

func (r *refusedHosts) print(w io.Writer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, record := range r.records {
		line := fmt.Sprintf("gondolin: refused: %s; allow it with %s", record.Reason, record.Remedy)
		if record.Verdict != audit.Deny {
			line = fmt.Sprintf("gondolin: could not reach %s: %s; try %s", record.Host, record.Error, record.Remedy)
		} else if !strings.HasPrefix(record.Reason, record.Host) {
			line = fmt.Sprintf("gondolin: refused %s: %s; allow it with %s", record.Host, record.Reason, record.Remedy)
		}
		fmt.Fprintln(w, strings.ReplaceAll(wire.Printable(line), "\n", " "))
	}
	if r.more {
		fmt.Fprintln(w, "gondolin: more hosts were refused; --audit FILE lists them all")
	}
}
