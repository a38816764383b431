package network

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"sync"
	"sync/atomic"
)

// copyBuffers hold several of the link's packets each.
var copyBuffers bufferPool

const copyBufferSize = 256 << 10

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*[copyBufferSize]byte)(buffer)) }
func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*[copyBufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, copyBufferSize)
}

// silence keeps the proxy from logging an upstream's errors, which can quote a value.
var silence = log.New(io.Discard, "", 0)

// watchedBody notes when a request's body has been read to its end.
type watchedBody struct {
	io.ReadCloser
	ended atomic.Bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.ended.Store(true)
	}
	return n, err
}

func (t *trip) run(w http.ResponseWriter, r *http.Request) {
	body := &watchedBody{ReadCloser: r.Body}
	body.ended.Store(r.ContentLength == 0)
	r.Body = body
	// Without this an HTTP/1 server stops reading a request at the response's first byte.
	_ = http.NewResponseController(t.exchange.writer).EnableFullDuplex()
	// The rest of such a request would stand in the next one's way.
	closeIfUnread := func(header http.Header) {
		if r.ProtoMajor == 1 && !body.ended.Load() {
			header.Set("Connection", "close")
		}
	}

	sender := &sender{trip: t}
	proxy := &httputil.ReverseProxy{
		Rewrite:    t.rewrite,
		Transport:  sender,
		BufferPool: &copyBuffers,
		ErrorLog:   silence,
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			closeIfUnread(w.Header())
			sender.fail(w, r, err)
		},
	}
	proxy.ModifyResponse = func(response *http.Response) error {
		if err := applyEdits(r.Context(), response); err != nil {
			return err
		}
		if response.StatusCode != http.StatusSwitchingProtocols {
			closeIfUnread(response.Header)
		}
		// A response that is all header must leave in one piece, as gRPC requires.
		if response.ContentLength != 0 {
			proxy.FlushInterval = -1
		}
		if response.Header["Content-Type"] == nil {
			w.Header()["Content-Type"] = nil // Or the server would guess one.
		}
		return nil
	}
	proxy.ServeHTTP(guestWriter{w, t.exchange.writer, sender.maskHeader}, r)
}

func applyEdits(ctx context.Context, response *http.Response) error {
	edits := responseEdits(ctx)
	for _, edit := range edits {
		if err := edit(response); err != nil {
			return err
		}
	}
	if len(edits) > 0 && response.ContentLength < 0 {
		response.Header.Del("Content-Length")
	}
	return nil
}

// rewrite undoes what a reverse proxy does to hide its clients: the request
// should arrive as if the guest had sent it itself.
func (t *trip) rewrite(request *httputil.ProxyRequest) {
	in, out := request.In, request.Out
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := in.Header[name]; values != nil {
			out.Header[name] = values
		}
	}
	// After any other upgrade the guest could send requests that no rule sees.
	if !t.question.WebSocket {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
	if in.URL.Host != t.exchange.urlHost && in.Host == t.exchange.authority {
		out.Host = ""
	}
	out.URL.Host = urlHost(in.URL.Scheme, t.question.Host, t.question.Port)
	out.URL.RawQuery, out.Trailer = in.URL.RawQuery, in.Trailer
	setWirePath(out.URL, t.decision.Path)
}
