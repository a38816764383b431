package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gondolin/gondolin/runtime/audit"
	"github.com/gondolin/gondolin/runtime/policy"
)

const (
	maxRequests      = 1024
	maxRequestHeader = 64 << 10
	guestIdleTimeout = 10 * time.Minute
)

// webServer reads HTTP from a guest's connections.
type webServer struct {
	gateway  *Gateway
	server   *http.Server
	handler  http.Handler
	requests *semaphore.Weighted

	conns   chan net.Conn
	closed  chan struct{}
	stopped chan struct{}
}

type flowKey struct{}

func newWebServer(g *Gateway) *webServer {
	s := &webServer{
		gateway: g, handler: http.HandlerFunc(g.forward), requests: semaphore.NewWeighted(maxRequests),
		conns: make(chan net.Conn), closed: make(chan struct{}), stopped: make(chan struct{}),
	}
	for _, middleware := range slices.Backward(g.options.Middleware) {
		s.handler = middleware(s.handler)
	}
	s.server = &http.Server{
		Handler:                      s,
		Protocols:                    new(http.Protocols),
		MaxHeaderBytes:               maxRequestHeader,
		ReadHeaderTimeout:            handshakeTimeout,
		IdleTimeout:                  guestIdleTimeout,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     slog.NewLogLogger(g.log.Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, flowKey{}, flowOf(conn))
		},
	}
	s.server.Protocols.SetHTTP1(true)
	s.server.Protocols.SetHTTP2(true)
	s.server.Protocols.SetUnencryptedHTTP2(true)
	go func() {
		defer close(s.stopped)
		_ = s.server.Serve(listener{s}) // It ends only by close.
	}()
	return s
}

// serve returns when the connection has been closed.
func (s *webServer) serve(conn net.Conn, f *flow) {
	_ = conn.SetDeadline(time.Time{})
	select {
	case s.conns <- conn:
		<-f.ctx.Done()
	case <-s.closed:
	}
}

// close waits for the handlers, whose connections must have been ended.
func (s *webServer) close() {
	close(s.closed)
	<-s.stopped
	s.server.Close()
	_ = s.requests.Acquire(context.Background(), maxRequests)
}

type listener struct{ *webServer }

func (l listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (listener) Close() error   { return nil }
func (listener) Addr() net.Addr { return &net.TCPAddr{} }

// ServeHTTP settles which host a request is for, and hands it to the middleware.
func (s *webServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g, f := s.gateway, r.Context().Value(flowKey{}).(*flow)
	record := audit.Record{Kind: audit.HTTP, Method: r.Method, Scheme: "http", Host: f.host, Port: f.destination.Port(), Path: wirePath(r.URL)}
	if f.tls != nil {
		record.Scheme = "https"
	}
	if !s.requests.TryAcquire(1) {
		if f.ctx.Err() == nil {
			g.refuse(w, http.StatusServiceUnavailable, record,
				policy.Decision{Rule: limitRule, Reason: fmt.Sprintf("the guest already has %d requests under way", maxRequests)})
		}
		return
	}
	defer s.requests.Release(1)
	host, authority, objection := addressee(r, f)
	if objection != nil {
		g.refuse(w, http.StatusForbidden, record, *objection)
		return
	}
	record.Host = host

	x := &exchange{flow: f, writer: w, authority: authority}
	ctx, cancel := context.WithCancel(context.WithValue(context.WithoutCancel(r.Context()), exchangeKey{}, x))
	defer cancel()
	defer context.AfterFunc(f.ctx, cancel)()
	defer context.AfterFunc(r.Context(), func() {
		if !f.halfClosed.Load() {
			cancel()
		}
	})()
	defer func() {
		failure := recover()
		if failure == nil {
			return
		}
		if err, _ := failure.(error); !errors.Is(err, http.ErrAbortHandler) {
			g.log.Error(fmt.Sprintf("panic in a request to %s: %v\n%s", host, failure, debug.Stack()))
		}
		// In HTTP/1.0 the end of the connection is the end of the body, and an abort must not look like one.
		if !r.ProtoAtLeast(1, 1) {
			f.Reset()
		}
		panic(http.ErrAbortHandler)
	}()

	request := r.WithContext(ctx)
	request.Host, request.TLS, request.RemoteAddr = authority, f.tls, f.source.String()
	request.URL = &url.URL{
		Scheme: record.Scheme, Host: urlHost(record.Scheme, host, record.Port),
		Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: r.URL.RawQuery, ForceQuery: r.URL.ForceQuery,
	}
	x.urlHost = request.URL.Host
	s.handler.ServeHTTP(w, request)
	if !x.forwarded.Load() {
		g.record(decided(record, policy.Decision{Allowed: true, Rule: "answered by middleware"}))
	}
}

// addressee returns the host that a request is for and its Host header, or why
// the request has no single destination.
func addressee(r *http.Request, f *flow) (host, authority string, objection *policy.Decision) {
	object := func(rule, remedy, format string, args ...any) (string, string, *policy.Decision) {
		return "", "", &policy.Decision{Rule: rule, Reason: fmt.Sprintf(format, args...), Remedy: remedy}
	}
	switch {
	case r.Method == http.MethodConnect:
		return object(protocolRule, "a direct connection in place of a proxy, or --tcp-map", "CONNECT is not carried")
	case r.URL.Opaque != "" || strings.Contains(r.RequestURI, " "):
		return object(protocolRule, "", "the request's target is malformed")
	case r.Host == "":
		return f.host, urlHost("http", f.host, f.destination.Port()), nil
	}
	host, port, err := policy.SplitHost(r.Host)
	switch {
	case err != nil:
		return object(protocolRule, "", "the host %q: %v", r.Host, err)
	case f.tls != nil && f.tls.ServerName != "" && host != f.host:
		return object(hostRule, "", "the request is for %s, but its TLS connection is for %s", host, f.host)
	case port != 0 && port != f.destination.Port():
		return object(hostRule, "", "the request is for port %d, but its connection is to port %d", port, f.destination.Port())
	case port == 0:
		return host, bracket(host), nil
	}
	return host, joinHostPort(host, port), nil
}
