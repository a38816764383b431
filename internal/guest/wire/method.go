package wire

import (
	"context"
	"fmt"
	"syscall"
)

// Method names a call and fixes the types of its request and its reply.
type Method[Request, Reply any] string

// None is the request or reply of a method that needs none.
type None struct{}

// Caller is a session, or a type that embeds an [Endpoint].
type Caller interface{ session() *Session }

func (s *Session) session() *Session { return s }

// Endpoint makes the type that embeds it a [Caller] without adding to that
// type's exported methods.
type Endpoint struct{ target *Session }

// NewEndpoint returns an Endpoint whose calls go to session.
func NewEndpoint(session *Session) Endpoint { return Endpoint{session} }

func (e Endpoint) session() *Session { return e.target }

// Result is a reply, or the failure that came in its place.
type Result[T any] struct {
	Value *T     `cbor:"value,omitempty"`
	Error *Error `cbor:"error,omitempty"`
}

// SendResult sends value, or err where that is not nil.
func SendResult[T any](stream *Stream, value T, err error) error {
	if err != nil {
		return Send(stream, Result[T]{Error: NewError(err)})
	}
	return Send(stream, Result[T]{Value: &value})
}

// ReceiveResult reads what [SendResult] sent.
func ReceiveResult[T any](stream *Stream) (value T, err error) {
	result, err := Receive[Result[T]](stream)
	switch {
	case err != nil:
		return value, err
	case result.Error != nil:
		return value, result.Error
	case result.Value != nil:
		value = *result.Value
	}
	return value, nil
}

// Begin sends the request and returns without waiting for the reply. The caller
// closes the stream.
func (m Method[Request, Reply]) Begin(caller Caller, request Request) (*Stream, error) {
	data, err := marshal(request)
	if err != nil {
		return nil, err
	}
	first := min(len(data), 1<<10)
	stream, err := caller.session().open(string(m), data[:first])
	if err == nil && first < len(data) {
		// A peer that does not read must not hold up the caller; a failed write
		// shows as the stream's end.
		go func() { _, _ = stream.Control().Write(data[first:]) }()
	}
	return stream, err
}

// Open sends the request and waits for the reply; ctx covers only that wait.
// The caller closes the stream.
func (m Method[Request, Reply]) Open(ctx context.Context, caller Caller, request Request) (*Stream, Reply, error) {
	var reply Reply
	if ctx.Err() != nil {
		return nil, reply, context.Cause(ctx)
	}
	stream, err := m.Begin(caller, request)
	if err != nil {
		return nil, reply, err
	}
	stop := context.AfterFunc(ctx, stream.Close)
	reply, err = ReceiveResult[Reply](stream)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		stream.Close()
		return nil, reply, err
	}
	return stream, reply, nil
}

// Call sends the request and returns the reply.
func (m Method[Request, Reply]) Call(ctx context.Context, caller Caller, request Request) (Reply, error) {
	stream, reply, err := m.Open(ctx, caller, request)
	if err == nil {
		stream.Close()
	}
	return reply, err
}

// Routes holds a server's handlers by method name.
type Routes map[string]func(*Stream)

// Handle serves the stream with its method's handler.
func (r Routes) Handle(stream *Stream) {
	if handler := r[stream.method]; handler != nil {
		handler(stream)
		return
	}
	_ = SendResult(stream, None{}, &Error{
		Message: fmt.Sprintf("the sandbox does not know %q; it is older than this gondolin, so build its image again", stream.method),
		Errno:   linuxErrno[syscall.ENOSYS],
	})
}

// Handle makes handler answer the method.
func (m Method[Request, Reply]) Handle(routes Routes, handler func(context.Context, Request) (Reply, error)) {
	m.HandleStream(routes, func(stream *Stream, request Request) error {
		reply, err := handler(stream.ctx, request)
		if err != nil {
			return err
		}
		return m.Reply(stream, reply)
	})
}

// HandleStream makes handler serve a method that goes on after its reply. The
// handler calls [Method.Reply] itself; an error that it returns is sent as one
// more [Result].
func (m Method[Request, Reply]) HandleStream(routes Routes, handler func(*Stream, Request) error) {
	routes[string(m)] = func(stream *Stream) {
		request, err := Receive[Request](stream)
		if err == nil {
			err = handler(stream, request)
		}
		if err != nil {
			_ = SendResult(stream, None{}, err) // Fails only when no one is left to tell.
		}
	}
}

// Reply sends the method's reply.
func (m Method[Request, Reply]) Reply(stream *Stream, reply Reply) error {
	return SendResult(stream, reply, nil)
}
