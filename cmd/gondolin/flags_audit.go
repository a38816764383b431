package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/internal/guest/wire"
	"github.com/gondolin/gondolin/runtime/audit"
	"github.com/gondolin/gondolin/runtime/vm"
)

// auditFlags write decisions to a file, and tell of refused hosts at exit.
type auditFlags struct{ path string }

func init() {
	registerFlags(stageLast, func() flagGroup { return &auditFlags{} })
	rememberAs["audit"] = absolutePath
}

func (*auditFlags) section() string { return sectionPolicy }

func (f *auditFlags) define(flags *pflag.FlagSet) {
	flags.StringVar(&f.path, "audit", "", "append a JSON line for each decision on the network and on mounts to this `FILE`")
}

func (f *auditFlags) configure(_ context.Context, app *app, l *launch) error {
	l.onStart = append(l.onStart, func(ctx context.Context, sandbox *vm.Sandbox) error {
		l.onExit = append(l.onExit, func() { reportRefusals(ctx, app, sandbox, time.Time{}) })
		return nil
	})
	if f.path == "" {
		return nil
	}
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return usageErrorf("--audit: %w", err)
	}
	writer, earlier := audit.NewWriter(file), l.config.Audit
	l.config.Audit = func(record audit.Record) {
		earlier.Send(record)
		writer.Record(record)
	}
	l.onExit = append(l.onExit, func() {
		if err := errors.Join(writer.Err(), file.Close()); err != nil {
			app.log.Warn(err.Error())
		}
	})
	return nil
}

// reportRefusals prints each host that was refused since the given time.
func reportRefusals(ctx context.Context, app *app, sandbox *vm.Sandbox, since time.Time) {
	records, _ := sandbox.Refusals(ctx, since) // A sandbox that is gone has put them in its log.
	for _, record := range records {
		fmt.Fprintln(app.stderr, "gondolin:", describeRefusal(record))
	}
}

func describeRefusal(record audit.Record) string {
	line := fmt.Sprintf("refused: %s; allow it with %s", record.Reason, record.Remedy)
	if record.Verdict != audit.Deny {
		line = fmt.Sprintf("could not reach %s: %s; try %s", record.Host, record.Error, record.Remedy)
	} else if !strings.HasPrefix(record.Reason, record.Host) {
		line = fmt.Sprintf("refused %s: %s; allow it with %s", record.Host, record.Reason, record.Remedy)
	}
	return strings.ReplaceAll(wire.Printable(line), "\n", " ")
}
