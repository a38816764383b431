package network

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"reflect"
	"slices"
	"sync/atomic"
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
			edits := append([]responseEdit{edit}, responseEdits(r.Context())...)
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), editsKey{}, slices.Clip(edits))))
		})
	}
}

type (
	editsKey     struct{}
	exchangeKey  struct{}
	responseEdit func(*http.Response) error
)

// responseEdits returns the innermost first.
func responseEdits(ctx context.Context) []responseEdit {
	edits, _ := ctx.Value(editsKey{}).([]responseEdit)
	return edits
}

// exchange is what a request was before any middleware saw it.
type exchange struct {
	flow               *flow
	writer             http.ResponseWriter
	authority, urlHost string
	forwarded          atomic.Bool
}

// guestWriter keeps streams and upgrades working under a middleware whose own
// writer can neither flush nor be hijacked.
type guestWriter struct {
	http.ResponseWriter
	original http.ResponseWriter
	// informational is called with the header of each 1xx response.
	informational func(http.Header)
}

func (w guestWriter) WriteHeader(status int) {
	if status < http.StatusOK {
		w.informational(w.Header())
	}
	w.ResponseWriter.WriteHeader(status)
}

// Flush goes past a middleware's writer only if that shares the original's
// header: one that does not is collecting the response, and will send it later.
func (w guestWriter) Flush() {
	if http.NewResponseController(w.ResponseWriter).Flush() != nil && sameHeader(w.Header(), w.original.Header()) {
		_ = http.NewResponseController(w.original).Flush() // A failure shows in the next write.
	}
}

func (w guestWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack(); err == nil {
		return conn, buffered, nil
	}
	return http.NewResponseController(w.original).Hijack()
}

func sameHeader(a, b http.Header) bool {
	return reflect.ValueOf(a).UnsafePointer() == reflect.ValueOf(b).UnsafePointer()
}
