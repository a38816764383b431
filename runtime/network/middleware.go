package network

import (
	"net/http"

	"github.com/gondolin/gondolin/runtime/internal/gateway/edits"
)

// Middleware inspects, rewrites or answers a guest's HTTP requests, as in a
// net/http server. It sees placeholders, never values, in both directions.
//
// A request's URL is absolute. To send it elsewhere, change the URL's scheme or
// host; to pass it on, call next with a context derived from the request's. The
// policy is applied inside next, to what is then sent, so a middleware also sees
// the requests that will be refused, and their 403s.
type Middleware func(next http.Handler) http.Handler

// OnResponse returns a middleware that calls edit with each upstream's response
// before the guest gets it. It may change the status, header and body; if it
// changes the body's length, it must set ContentLength to -1. An error becomes a
// 502 that shows the error to the guest.
func OnResponse(edit func(*http.Response) error) Middleware {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, r.WithContext(edits.With(r.Context(), edit)))
		})
	}
}
