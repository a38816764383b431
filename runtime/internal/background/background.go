// Package background marks the provider calls that the host makes of its own
// accord, which no program in the guest asked for.
package background

import "context"

type key struct{}

// Mark returns a context for such calls.
func Mark(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, key{}) }

// Is reports whether ctx comes from [Mark].
func Is(ctx context.Context) bool { return ctx.Value(key{}) != nil }
