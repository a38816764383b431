package wire

import "context"

// Stream is one call: messages on its control lane, and bytes on the others.
type Stream struct {
	session *Session
	id      streamID
	method  string
	ctx     context.Context
	cancel  context.CancelCauseFunc
	lanes   [laneCount]Lane
	err     error
}

func (s *Session) newStream(id streamID, method string) *Stream {
	stream := &Stream{session: s, id: id, method: method}
	stream.ctx, stream.cancel = context.WithCancelCause(context.Background())
	for i := range stream.lanes {
		lane := &stream.lanes[i]
		lane.stream, lane.id, lane.credit, lane.changed.L = stream, laneID(i), laneWindow, &s.mu
	}
	s.streams[id] = stream
	return stream
}

// Method returns the name of the method that the stream was opened for.
func (s *Stream) Method() string { return s.method }

// Context ends with the stream; its cause says why.
func (s *Stream) Context() context.Context { return s.ctx }

// Control is the lane for messages.
func (s *Stream) Control() *Lane { return &s.lanes[laneControl] }

// Data is the lane for a call's bytes, such as standard input and output.
func (s *Stream) Data() *Lane { return &s.lanes[laneData] }

// Stderr is the lane for a command's standard error.
func (s *Stream) Stderr() *Lane { return &s.lanes[laneStderr] }

// Close ends the stream. Both sides can still read what they had received.
func (s *Stream) Close() {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if s.err == nil {
		s.session.send(frame{kind: frameClose, stream: s.id})
		s.end(ErrStreamClosed)
	}
}

// end wakes all who wait on the stream. The caller holds the session's mu.
func (s *Stream) end(cause error) {
	if s.err != nil {
		return
	}
	s.err = cause
	delete(s.session.streams, s.id)
	s.cancel(cause)
	for i := range s.lanes {
		s.lanes[i].changed.Broadcast()
	}
	s.session.dequeued.Broadcast()
}
