// Package edits carries the changes that middleware wants in a response, from
// the middleware to the place where the response arrives.
package edits

import (
	"context"
	"net/http"
)

// Edit changes a response.
type Edit func(*http.Response) error

type key struct{}

// With adds an edit to a request's context, ahead of those that it has.
func With(ctx context.Context, edit Edit) context.Context {
	return context.WithValue(ctx, key{}, append([]Edit{edit}, of(ctx)...))
}

func of(ctx context.Context) []Edit {
	edits, _ := ctx.Value(key{}).([]Edit)
	return edits
}

// Apply makes the edits that ctx carries.
func Apply(ctx context.Context, response *http.Response) error {
	for _, edit := range of(ctx) {
		if err := edit(response); err != nil {
			return err
		}
		if response.ContentLength < 0 {
			response.Header.Del("Content-Length")
		}
	}
	return nil
}
