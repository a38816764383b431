package vm

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/gondolin/gondolin/internal/guest/wire"
	"github.com/gondolin/gondolin/runtime/audit"
)

// refusalsMethod takes a time in microseconds since 1970.
const refusalsMethod wire.Method[int64, []audit.Record] = "host.refusals"

const maxRefusals = 50

// refusalLog holds the latest record for each host and remedy, oldest first.
type refusalLog struct {
	mu      sync.Mutex
	records []audit.Record
}

func (l *refusalLog) note(record audit.Record) {
	if record.Remedy == "" {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records = slices.DeleteFunc(l.records, func(old audit.Record) bool { return old.Host == record.Host && old.Remedy == record.Remedy })
	l.records = append(l.records[max(0, len(l.records)-maxRefusals+1):], record)
}

func (l *refusalLog) since(_ context.Context, microseconds int64) ([]audit.Record, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.records), func(r audit.Record) bool { return r.Time.UnixMicro() < microseconds }), nil
}

// Refusals returns what the guest has tried on the network since the given time
// that another setting would have let through: one record for each host and
// remedy, and at most the latest 50. Many tools hide the gateway's own answer, so
// this is what to show after a command. [Config.Audit] gets every decision.
func (s *Sandbox) Refusals(ctx context.Context, since time.Time) ([]audit.Record, error) {
	if s.host != nil {
		return s.host.network.refusals.since(ctx, since.UnixMicro())
	}
	records, err := refusalsMethod.Call(ctx, s.control, since.UnixMicro())
	return records, s.explain(err)
}

func (h *host) handleRefusals() { refusalsMethod.Handle(h.routes, h.network.refusals.since) }
