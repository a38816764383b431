package qemu

import (
	"context"
	"encoding/json"
	"fmt"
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

// SaveState writes a paused guest's state to a file or a pipe.
func (p *Process) SaveState(ctx context.Context, to *os.File, scope StateScope) error {
	err := p.migrate(ctx, "migrate", to, scope)
	if err != nil {
		ctx := context.WithoutCancel(ctx)
		if _, err := p.monitor.run(ctx, command{Execute: "migrate_cancel"}); err == nil {
			_ = p.awaitMigration(ctx) // Reports the cancellation.
		}
	}
	return err
}

// LoadState reads what SaveState wrote into a QEMU that was launched as
// Incoming, and leaves the guest paused.
func (p *Process) LoadState(ctx context.Context, from *os.File, scope StateScope) error {
	return p.migrate(ctx, "migrate-incoming", from, scope)
}

func (p *Process) migrate(ctx context.Context, direction string, file *os.File, scope StateScope) error {
	_, err := p.monitor.run(ctx,
		command{Execute: "migrate-set-capabilities", Arguments: arguments{Capabilities: []capability{{"x-ignore-shared", bool(scope)}}}},
		command{Execute: "migrate-set-parameters", Arguments: arguments{MaxBandwidth: 1 << 40}},
		command{Execute: "getfd", Arguments: arguments{FDName: "state"}, file: file},
		command{Execute: direction, Arguments: arguments{URI: "fd:state"}},
	)
	if err != nil {
		return err
	}
	return p.awaitMigration(ctx)
}

func (p *Process) awaitMigration(ctx context.Context) error {
	for pause := time.Millisecond; ; pause = min(pause+pause/4, 50*time.Millisecond) {
		text, err := p.monitor.run(ctx, command{Execute: "query-migrate"})
		if err != nil {
			return err
		}
		var reply struct {
			Return struct {
				Status string `json:"status"`
				Error  string `json:"error-desc"`
			} `json:"return"`
		}
		if err := json.Unmarshal(text, &reply); err != nil {
			return err
		}
		switch reply.Return.Status {
		case "completed":
			return nil
		case "failed", "cancelled":
			return fmt.Errorf("moving the guest's state %s: %s", reply.Return.Status, reply.Return.Error)
		}
		time.Sleep(pause)
	}
}
