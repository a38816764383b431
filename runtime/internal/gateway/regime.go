package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gondolin/gondolin/runtime/audit"
	"github.com/gondolin/gondolin/runtime/internal/gateway/secrets"
	"github.com/gondolin/gondolin/runtime/policy"
)

var errRevoked = errors.New("the sandbox's policy has changed and no longer allows this")

// regime is a policy in force, with the upstream connections that were checked
// against it.
type regime struct {
	*policy.Decider
	secrets []policy.Secret
	// mapped are the names that TCP maps give meaning to.
	mapped []string
	pool   *pool
}

// SetPolicy replaces the policy. Streams and connections that the new one would
// not allow are cut. If it is not valid, the old one stays.
func (g *Gateway) SetPolicy(network policy.Network) error {
	decider, err := policy.Compile(network)
	if err == nil {
		err = g.vault.Admit(network.Secrets)
	}
	if err != nil {
		return err
	}
	next := &regime{Decider: decider, secrets: slices.Clone(network.Secrets), pool: newPool(g.upstream, decider)}
	for _, m := range network.TCP {
		host, _, _ := policy.SplitHost(m.Guest) // Compile has accepted it.
		next.mapped = append(next.mapped, host)
		g.names.Reserve(host)
	}
	for _, warning := range decider.Warnings() {
		g.log.Warn(warning)
	}
	for _, secret := range network.Secrets {
		if secret.Source == nil && len(secret.Value) < secrets.MinMasked {
			g.log.Warn(fmt.Sprintf("the value of %s is too short to be masked in replies", secret.Name))
		}
	}

	g.mu.Lock()
	previous := g.current
	g.current = next
	for w := range g.watches {
		w.check(next)
	}
	g.mu.Unlock()
	if previous != nil {
		previous.pool.closeIdle()
	}
	return nil
}

func (g *Gateway) regime() *regime {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.current
}

// watch is something under way that a change of policy may have to end.
type watch struct {
	allowed func(*regime) bool
	cancel  context.CancelCauseFunc
}

func (w *watch) check(r *regime) {
	if !w.allowed(r) {
		w.cancel(errRevoked)
	}
}

// whileAllowed returns a context that ends with the first regime after decided
// for which allowed is false. The caller calls stop.
func (g *Gateway) whileAllowed(ctx context.Context, decided *regime, allowed func(*regime) bool) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &watch{allowed, cancel}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watches[w] = struct{}{}
	if g.current != decided {
		w.check(g.current)
	}
	return ctx, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.watches, w)
		cancel(nil)
	}
}

// decided returns record with a decision filled in.
func decided(record audit.Record, decision policy.Decision) audit.Record {
	record.Rule, record.Reason, record.Remedy = decision.Rule, decision.Reason, decision.Remedy
	switch {
	case !decision.Allowed:
		record.Verdict = audit.Deny
	case decision.Reason != "":
		record.Verdict = audit.Report
	default:
		record.Verdict = audit.Allow
	}
	return record
}
