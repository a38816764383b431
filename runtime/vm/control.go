package vm

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/gondolin/gondolin/internal/guest/wire"
)

// A sandbox's socket speaks the guest's protocol. The host answers its own
// methods and relays all others to the guest.
const (
	aboutMethod wire.Method[wire.None, about]     = "host.about"
	stopMethod  wire.Method[wire.None, wire.None] = "host.stop"
)

// farewell is how long a stopped sandbox waits for its clients to take their last output.
const farewell = time.Second

// about is what a client needs to know of a sandbox.
type about struct {
	ID, Name string
	Limits   Limits
	Memory   int64
	// Mounts are paths in the guest.
	Mounts []string
}

// serve opens the sandbox to other processes, and returns this one's handle.
func (h *host) serve(ctx context.Context) (*Sandbox, error) {
	description := about{ID: h.claim.ID, Name: h.claim.Name, Limits: h.config.Limits, Memory: h.machine.Spec.Memory}
	for path := range h.config.Mounts {
		description.Mounts = append(description.Mounts, path)
	}
	aboutMethod.Handle(h.routes, func(context.Context, wire.None) (about, error) { return description, nil })
	stopMethod.Handle(h.routes, func(context.Context, wire.None) (wire.None, error) {
		go func() { _ = h.stop(ErrStopped) }()
		<-h.released
		return wire.None{}, h.stopErr
	})
	h.handleSnapshots()
	h.handleRefusals()

	if err := h.keepDisk(ctx); err != nil {
		return nil, err
	}
	listener, err := h.claim.Listen()
	if err != nil {
		return nil, err
	}
	h.onStop(listener.Close)
	h.clients.Go(func() { h.accept(listener) })

	near, far := net.Pipe()
	h.clients.Go(func() { h.serveClient(far, 0) })
	control, err := wire.Dial(ctx, near, wire.Nonce{})
	if err != nil {
		return nil, err
	}
	return &Sandbox{guestEndpoint: wire.NewEndpoint(h.guest), control: control, about: description, host: h}, nil
}

func (h *host) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(50 * time.Millisecond) // Out of descriptors, most likely.
		case !h.visitors.enter():
			conn.Close()
		default:
			h.clients.Go(func() {
				defer h.visitors.leave()
				h.serveClient(conn, farewell)
			})
		}
	}
}

func (h *host) serveClient(conn net.Conn, patience time.Duration) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-ctx.Done():
		case <-h.released:
			_ = conn.SetWriteDeadline(time.Now().Add(patience))
			cancel()
		}
	}()
	_ = wire.Serve(ctx, conn, func(stream *wire.Stream) {
		if h.routes[stream.Method()] != nil {
			h.routes.Handle(stream)
		} else {
			wire.Relay(stream, h.guest)
		}
	})
}
