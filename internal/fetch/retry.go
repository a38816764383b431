// Package fetch makes HTTP requests survive a poor network and a busy server.
package fetch

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// Attempts is how often in a row a request may fail before we give up.
	Attempts = 6
	// FreshStarts is how often a download may begin from nothing: a wrong byte
	// may be the fault of a partial file or of one bad response.
	FreshStarts = 3
	// firstDelay doubles with each failure, so the attempts span about 6 s.
	firstDelay = 200 * time.Millisecond
	// maxRetryAfter is the longest pause that a server may ask of us. Beyond it
	// the user is better served by an error.
	maxRetryAfter = 2 * time.Minute
)

// Busy reports whether a status code invites the same request again.
func Busy(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

// Dropped reports whether err is a connection that broke. A host that is
// unknown, unreachable, untrusted or not listening is not worth waiting for.
func Dropped(err error) bool {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return dns.IsTimeout
	}
	for _, kind := range []error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.ECONNABORTED, syscall.EPIPE, net.ErrClosed, errStalled} {
		if errors.Is(err, kind) {
			return true
		}
	}
	// net/http does not export these.
	for _, text := range []string{"server closed idle connection", "stream error", "GOAWAY", "connection lost", "TLS handshake timeout"} {
		if err != nil && strings.Contains(err.Error(), text) {
			return true
		}
	}
	return false
}

// Delay returns the pause after a request's nth failure in a row, and whether to
// try again at all. The response may be nil.
func Delay(failures int, response *http.Response) (time.Duration, bool) {
	if failures >= Attempts {
		return 0, false
	}
	delay := firstDelay << (failures - 1)
	delay += rand.N(delay / 4)
	if response != nil {
		asked := response.Header.Get("Retry-After")
		if seconds, err := strconv.ParseInt(asked, 10, 32); err == nil {
			delay = time.Duration(seconds) * time.Second
		} else if when, err := http.ParseTime(asked); err == nil {
			delay = time.Until(when)
		}
	}
	return delay, delay <= maxRetryAfter
}

// Sleep waits for a delay or the end of ctx.
func Sleep(ctx context.Context, delay time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(delay):
		return nil
	}
}
