// Package tunnel accepts connections, and joins two so that bytes pass between them.
package tunnel

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// End is one side of a tunnel.
type End interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Join copies both ways until both have ended, passing half-closes on, and
// closes both ends. An end whose reading fails resets the other.
func Join(a, b End) {
	var directions sync.WaitGroup
	directions.Go(func() { carry(a, b) })
	carry(b, a)
	directions.Wait()
	a.Close()
	b.Close()
}

func carry(to, from End) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return // What that end had sent is still to be read, and then its failure.
			}
		}
		if errors.Is(err, io.EOF) {
			_ = to.CloseWrite() // If it fails, so does the other direction.
			return
		}
		if err != nil {
			Reset(to)
			return
		}
	}
}

// Reset closes a connection so that, where it can, its peer sees a failure and
// not an end of data.
func Reset(conn io.Closer) {
	switch conn := conn.(type) {
	case *net.TCPConn:
		_ = conn.SetLinger(0)
	case interface{ Reset() }:
		conn.Reset()
	}
	conn.Close()
}

// Serve handles at most limit connections at once; further ones wait their turn.
// When ctx ends it closes the listener and the connections, and returns once
// their handlers have.
func Serve(ctx context.Context, listener net.Listener, limit int, handle func(net.Conn)) {
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	var handlers sync.WaitGroup
	defer handlers.Wait()
	slots := make(chan struct{}, limit)
	for {
		slots <- struct{}{}
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			<-slots
			time.Sleep(50 * time.Millisecond) // Out of descriptors, most likely.
			continue
		}
		handlers.Go(func() {
			defer func() { <-slots }()
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { Reset(conn) })()
			handle(conn)
		})
	}
}
