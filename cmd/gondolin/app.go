package main

import (
	"io"
	"log/slog"
	"os"
	"sync"

	"github.com/gondolin/gondolin/cache"
)

// app is what every command shares.
type app struct {
	log      *slog.Logger
	progress cache.Progress
	// stderr takes whole lines that are to appear above the progress bars.
	stderr io.Writer

	level   slog.LevelVar
	console *console

	mu     sync.Mutex
	opened *cache.Store
}

func newApp() *app {
	a := &app{console: newConsole(os.Stderr)}
	a.stderr, a.progress = a.console, a.console.report
	a.log = slog.New(lineHandler{out: a.console, level: &a.level})
	if debug := os.Getenv("GONDOLIN_DEBUG"); debug != "" && debug != "0" && debug != "false" {
		a.level.Set(slog.LevelDebug)
	}
	return a
}

// quiet leaves only warnings and errors on stderr.
func (a *app) quiet() {
	a.level.Set(slog.LevelWarn)
	a.progress = nil
}

// store opens the store at the first call. It stays open until the command ends.
func (a *app) store() (*cache.Store, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.opened == nil {
		store, err := cache.Open("")
		if err != nil {
			return nil, err
		}
		store.Logger, a.opened = a.log, store
	}
	return a.opened, nil
}

func (a *app) close() {
	a.console.close()
	if a.opened != nil {
		if err := a.opened.Close(); err != nil {
			a.log.Warn("closing the store: " + err.Error())
		}
	}
}
