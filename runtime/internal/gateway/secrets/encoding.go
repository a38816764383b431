package secrets

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxZstdWindow is what RFC 9659 allows in HTTP.
	maxZstdWindow = 8 << 20
	maxEncodings  = 3
)

var decoders = map[string]func(io.Reader) (io.Reader, error){
	"identity": func(r io.Reader) (io.Reader, error) { return r, nil },
	"gzip":     newGzipReader,
	"x-gzip":   newGzipReader,
	"deflate":  newDeflateReader,
	"br":       func(r io.Reader) (io.Reader, error) { return brotli.NewReader(r), nil },
	"zstd": func(r io.Reader) (io.Reader, error) {
		// Without concurrency the decoder has no goroutine and needs no closing.
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	},
}

func newGzipReader(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }

// newDeflateReader also reads the bare streams that some servers call deflate.
func newDeflateReader(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	if head, err := buffered.Peek(2); err == nil && head[0]&0x0f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0 {
		return zlib.NewReader(buffered)
	}
	return flate.NewReader(buffered), nil
}

func listed(header http.Header, name string) (items []string) {
	for item := range strings.SplitSeq(strings.Join(header.Values(name), ","), ",") {
		if item = strings.ToLower(strings.TrimSpace(item)); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// KeepReadable changes a request's header so that it asks for no compression
// that would hide a value from a [Masker].
func KeepReadable(header http.Header) {
	asked := listed(header, "Accept-Encoding")
	kept := slices.DeleteFunc(slices.Clone(asked), func(item string) bool {
		name, _, _ := strings.Cut(item, ";")
		return decoders[strings.TrimSpace(name)] == nil || header.Get("Range") != ""
	})
	if len(kept) < len(asked) {
		header.Set("Accept-Encoding", strings.Join(append(kept, "identity"), ", "))
	}
	header.Del("Grpc-Accept-Encoding")
	header.Del("Sec-Websocket-Extensions")
}

// decode undoes the encodings that header names and removes them from it. If one
// is unknown, both stay as they are.
func decode(header http.Header, body io.Reader) io.Reader {
	encodings := listed(header, "Content-Encoding")
	if len(encodings) > maxEncodings || slices.ContainsFunc(encodings, func(name string) bool { return decoders[name] == nil }) {
		return body
	}
	header.Del("Content-Encoding")
	for _, name := range slices.Backward(encodings) {
		body = &lazyReader{source: body, open: decoders[name]}
	}
	return body
}

// lazyReader puts off opening a decoder, which reads, so that a response's
// header need not wait for its body.
type lazyReader struct {
	source io.Reader
	open   func(io.Reader) (io.Reader, error)
	err    error
}

func (r *lazyReader) Read(p []byte) (int, error) {
	if r.open != nil {
		r.source, r.err = r.open(r.source)
		r.open = nil
	}
	if r.err != nil {
		return 0, r.err
	}
	return r.source.Read(p)
}
