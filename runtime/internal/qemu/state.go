package qemu

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// StateScope says what a stream of saved state holds.
type StateScope bool

const (
	// WithRAM is the whole machine.
	WithRAM StateScope = false
	// WithoutRAM leaves out memory that is shared with a RAM file.
	WithoutRAM StateScope = true
)

// Pause stops the guest's processors and writes out its disk.
func (p *Process) Pause(ctx context.Context) error {
	_, err := p.monitor.run(ctx, command{Execute: "stop"})
	return err
}

// Continue lets a paused, saved or loaded guest run.
func (p *Process) Continue(ctx context.Context) error {
	_, err := p.monitor.run(ctx, command{Execute: "cont"})
	return err
}

// SaveState writes a paused guest's state. It goes through a pipe, as for
// LoadState, since QEMU 7.2 cannot name a file and newer ones refuse an open one.
func (p *Process) SaveState(ctx context.Context, to io.Writer, scope StateScope) error {
	if _, err := p.monitor.run(ctx, command{Execute: "migrate-set-parameters", Arguments: arguments{MaxBandwidth: 1 << 40}}); err != nil {
		return err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	copied := make(chan error, 1)
	go func() {
		defer r.Close()
		_, err := io.Copy(to, r)
		copied <- err
	}()
	saveErr := p.migrate(ctx, "migrate", w, scope)
	w.Close()
	if saveErr != nil {
		r.Close() // QEMU may still hold its end.
		p.cancelMigration(context.WithoutCancel(ctx))
	}
	if err := <-copied; err != nil && !errors.Is(err, os.ErrClosed) {
		return err
	}
	return saveErr
}

func (p *Process) cancelMigration(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	if _, err := p.monitor.run(ctx, command{Execute: "migrate_cancel"}); err != nil {
		return
	}
	// There is no status where QEMU refused to begin, or was never asked to.
	if state, err := p.migrationState(ctx); err == nil && state.Status != "" {
		_ = p.awaitMigration(ctx) // Reports the cancellation.
	}
}

// LoadState reads what SaveState wrote into a QEMU that was launched as
// Incoming, and leaves the guest paused.
func (p *Process) LoadState(ctx context.Context, from io.Reader, scope StateScope) error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	fed := make(chan struct{})
	go func() {
		defer close(fed)
		defer w.Close()
		_, _ = io.Copy(w, from) // QEMU refuses a stream that is cut short.
	}()
	err = p.migrate(ctx, "migrate-incoming", r, scope)
	r.Close()
	w.Close()
	<-fed
	return err
}

func (p *Process) migrate(ctx context.Context, direction string, pipe *os.File, scope StateScope) error {
	_, err := p.monitor.run(ctx,
		command{Execute: "migrate-set-capabilities", Arguments: arguments{Capabilities: []capability{{"x-ignore-shared", bool(scope)}}}},
		command{Execute: "getfd", Arguments: arguments{FDName: "state"}, file: pipe},
		command{Execute: direction, Arguments: arguments{URI: "fd:state"}},
	)
	if err != nil {
		return err
	}
	return p.awaitMigration(ctx)
}

type migrationState struct {
	Status string `json:"status"`
	Error  string `json:"error-desc"`
}

func (p *Process) migrationState(ctx context.Context) (migrationState, error) {
	var reply struct {
		Return migrationState `json:"return"`
	}
	text, err := p.monitor.run(ctx, command{Execute: "query-migrate"})
	if err == nil {
		err = json.Unmarshal(text, &reply)
	}
	return reply.Return, err
}

func (p *Process) awaitMigration(ctx context.Context) error {
	for pause := time.Millisecond; ; pause = min(pause+pause/4, 50*time.Millisecond) {
		switch state, err := p.migrationState(ctx); {
		case err != nil || state.Status == "completed":
			return err
		case state.Status == "failed" || state.Status == "cancelled":
			return fmt.Errorf("moving the guest's state %s: %s", state.Status, state.Error)
		}
		time.Sleep(pause)
	}
}
