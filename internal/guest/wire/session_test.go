package wire

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	echoBytes Method[None, None]     = "echo.bytes"
	echoText  Method[string, string] = "echo.text"
	openFile  Method[string, None]   = "open"
)

func testRoutes() Routes {
	routes := Routes{}
	echoText.Handle(routes, func(_ context.Context, text string) (string, error) { return text, nil })
	openFile.Handle(routes, func(_ context.Context, path string) (None, error) {
		_, err := os.Stat(path)
		return None{}, err
	})
	echoBytes.HandleStream(routes, func(stream *Stream, _ None) error {
		if err := echoBytes.Reply(stream, None{}); err != nil {
			return err
		}
		if _, err := io.Copy(stream.Data(), stream.Data()); err != nil {
			return err
		}
		return stream.Data().CloseWrite()
	})
	return routes
}

func connect(t *testing.T, handler func(*Stream)) *Session {
	t.Helper()
	near, far := net.Pipe()
	go func() { _ = Serve(context.Background(), far, handler) }()
	session, err := Dial(t.Context(), near, Nonce{1})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(session.Close)
	return session
}

func directAndRelayed(t *testing.T, test func(*testing.T, *Session)) {
	t.Run("direct", func(t *testing.T) { test(t, connect(t, testRoutes().Handle)) })
	t.Run("relayed", func(t *testing.T) {
		upstream := connect(t, testRoutes().Handle)
		test(t, connect(t, func(stream *Stream) { Relay(stream, upstream) }))
	})
}

func TestStreamsKeepTheirBytesApart(t *testing.T) {
	directAndRelayed(t, func(t *testing.T, session *Session) {
		var streams sync.WaitGroup
		for range 8 {
			streams.Go(func() {
				sent := make([]byte, 3*laneWindow+17)
				rand.Read(sent)
				stream, _, err := echoBytes.Open(t.Context(), session, None{})
				if err != nil {
					t.Error(err)
					return
				}
				defer stream.Close()
				go func() {
					_, _ = stream.Data().Write(sent)
					_ = stream.Data().CloseWrite()
				}()
				if got, err := io.ReadAll(stream.Data()); err != nil || !bytes.Equal(got, sent) {
					t.Errorf("got %d bytes and %v, want the %d that were sent", len(got), err, len(sent))
				}
			})
		}
		streams.Wait()
	})
}

func TestStalledStreamDelaysNoOther(t *testing.T) {
	directAndRelayed(t, func(t *testing.T, session *Session) {
		stalled, _, err := echoBytes.Open(t.Context(), session, None{})
		if err != nil {
			t.Fatal(err)
		}
		defer stalled.Close()
		_ = stalled.Data().SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
		if n, err := stalled.Data().Write(make([]byte, 16*laneWindow)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("wrote %d bytes that no one read, with error %v", n, err)
		}
		text := "not UTF-8: \xff" + strings.Repeat("x", 2*laneWindow)
		if got, err := echoText.Call(t.Context(), session, text); err != nil || got != text {
			t.Fatalf("got %d bytes and %v", len(got), err)
		}
	})
}

func TestErrorsKeepTheirKindAndLoseTheirEscapes(t *testing.T) {
	session := connect(t, testRoutes().Handle)
	_, err := openFile.Call(t.Context(), session, "/no\x1b[2J\u009bwhere")
	if !errors.Is(err, fs.ErrNotExist) || strings.ContainsAny(err.Error(), "\x1b\u009b") {
		t.Errorf("got %q", err)
	}
	if _, err = Method[None, None]("later").Call(t.Context(), session, None{}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("an unknown method gave %v", err)
	}
}

func TestCutStreamIsNotEOF(t *testing.T) {
	session := connect(t, func(stream *Stream) { _, _ = stream.Data().Write([]byte("part")) })
	stream, err := echoBytes.Begin(session, None{})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(stream.Data()); string(got) != "part" || !errors.Is(err, ErrStreamClosed) {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestHelloEndsEarlierStreamsAndSkipsTheirBytes(t *testing.T) {
	near, far := net.Pipe()
	ended := make(chan error, 1)
	routes := testRoutes()
	routes["flood"] = func(stream *Stream) {
		_, err := stream.Data().Write(make([]byte, 2*laneWindow))
		ended <- err
	}
	go func() { _ = Serve(context.Background(), far, routes.Handle) }()
	if _, err := near.Write(frame{kind: frameOpen, stream: 1, payload: []byte("flood")}.appendTo(nil)); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadFull(near, make([]byte, 1000)); err != nil {
		t.Fatal(err)
	}

	session, err := Dial(t.Context(), near, Nonce{2})
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	if err := <-ended; !errors.Is(err, ErrReplaced) {
		t.Errorf("the earlier stream ended with %v", err)
	}
	if got, err := echoText.Call(t.Context(), session, "hi"); got != "hi" {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestHoldKeepsFramesBack(t *testing.T) {
	session := connect(t, testRoutes().Handle)
	release, err := session.Hold(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	stream, err := echoText.Begin(session, "hi")
	if err != nil {
		t.Fatal(err)
	}
	_ = stream.Control().SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	if _, err := ReceiveResult[string](stream); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("during a hold: %v", err)
	}
	release()
	_ = stream.Control().SetReadDeadline(time.Time{})
	if got, err := ReceiveResult[string](stream); got != "hi" {
		t.Fatalf("after the hold: %q, %v", got, err)
	}
}

// scripted is a server that says the same whatever it hears, and hears nothing.
type scripted struct {
	greeting, rest io.Reader
	proceed        chan struct{}
	closed         chan struct{}
}

func (s *scripted) Read(p []byte) (int, error) {
	if n, _ := s.greeting.Read(p); n > 0 {
		return n, nil
	}
	<-s.proceed
	return s.rest.Read(p)
}
func (s *scripted) Write([]byte) (int, error) { <-s.closed; return 0, io.ErrClosedPipe }
func (s *scripted) Close() error              { close(s.closed); return nil }

func callScripted(t *testing.T, script []byte) (*Session, *Stream) {
	t.Helper()
	server := &scripted{bytes.NewReader(hello(Nonce{}).appendTo(nil)), bytes.NewReader(script), make(chan struct{}), make(chan struct{})}
	session, err := Dial(t.Context(), server, Nonce{})
	if err != nil {
		t.Fatal(err)
	}
	stream, err := Exec.Begin(session, ExecRequest{})
	if err != nil {
		t.Fatal(err)
	}
	close(server.proceed)
	return session, stream
}

func hostileScripts() map[string][]byte {
	full := frame{kind: frameData, lane: laneData, stream: 1, payload: make([]byte, maxPayload)}.appendTo(nil)
	return map[string][]byte{
		"above the limit":         {byte(frameData), 0, 0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff},
		"for lane 9":              frame{kind: frameData, lane: 9}.appendTo(nil),
		"of kind 2":               frame{kind: frameOpen, stream: 7}.appendTo(nil),
		"more data than":          bytes.Repeat(full, laneWindow/maxPayload+1),
		"data that it never got":  frame{kind: frameCredit, lane: laneData, stream: 1, payload: []byte{0, 0, 0, 1}}.appendTo(nil),
		"a credit of 1 bytes":     frame{kind: frameCredit, stream: 1, payload: []byte{1}}.appendTo(nil),
		"connection to the sandb": full[:100],
	}
}

func TestHostileServerIsDropped(t *testing.T) {
	for want, script := range hostileScripts() {
		session, _ := callScripted(t, script)
		<-session.Done()
		if !strings.Contains(session.Err().Error(), want) {
			t.Errorf("got %q, want %q in it", session.Err(), want)
		}
	}
}

func TestSilentServerCannotOutlastTheContext(t *testing.T) {
	near, far := net.Pipe()
	defer far.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := Dial(ctx, near, Nonce{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestNewerProtocolIsRefusedByName(t *testing.T) {
	greeting := hello(Nonce{}).appendTo(nil)
	binary.BigEndian.PutUint32(greeting[len(greeting)-4:], 99)
	_, err := Dial(t.Context(), &scripted{greeting: bytes.NewReader(greeting), closed: make(chan struct{})}, Nonce{})
	if err == nil || !strings.Contains(err.Error(), "protocol version 99") {
		t.Errorf("got %v", err)
	}
}

func FuzzServerFrames(f *testing.F) {
	for _, script := range hostileScripts() {
		f.Add(script[:min(len(script), 200)])
	}
	started := must(marshal(Result[ExecStarted]{Value: &ExecStarted{PID: 4}}))
	f.Add(frame{kind: frameData, stream: 1, payload: started}.appendTo(nil))
	f.Fuzz(func(t *testing.T, script []byte) {
		session, stream := callScripted(t, script)
		if _, err := ReceiveResult[ExecStarted](stream); err != nil && strings.Contains(err.Error(), "\x1b") {
			t.Errorf("an escape got into %q", err)
		}
		<-session.Done()
	})
}
