package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/internal/guest/wire"
)

// lineHandler prints the libraries' notes as plain lines for a person.
type lineHandler struct {
	out   io.Writer // takes one line in each write, from any goroutine
	level slog.Leveler
	attrs []slog.Attr
}

func (h lineHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.level.Level()
}

func (h lineHandler) Handle(_ context.Context, record slog.Record) error {
	var line strings.Builder
	switch {
	case record.Level >= slog.LevelError:
		line.WriteString("error: ")
	case record.Level >= slog.LevelWarn:
		line.WriteString("warning: ")
	case record.Level < slog.LevelInfo:
		line.WriteString(record.Time.Format("15:04:05.000 "))
	}
	line.WriteString(wire.Printable(record.Message))
	record = record.Clone()
	record.AddAttrs(h.attrs...)
	for attr := range record.Attrs {
		value := attr.Value.Resolve().String()
		if strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r >= 0x7f && r < 0xa0 }) {
			value = fmt.Sprintf("%q", value)
		}
		fmt.Fprintf(&line, " %s=%s", attr.Key, value)
	}
	_, err := io.WriteString(h.out, line.String()+"\n")
	return err
}

func (h lineHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Concat(h.attrs, attrs)
	return h
}

func (h lineHandler) WithGroup(string) slog.Handler { return h }
