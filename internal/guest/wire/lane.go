package wire

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"sync"
	"time"
)

// Lane carries bytes both ways. Read returns io.EOF only after the peer's
// CloseWrite, so a stream that was cut short never looks complete.
type Lane struct {
	stream   *Stream
	id       laneID
	changed  sync.Cond
	received bytes.Buffer
	consumed int // read, and not yet given back as credit
	credit   int
	peerDone bool
	done     bool

	readDeadline, writeDeadline deadline
}

func (l *Lane) Read(p []byte) (int, error) {
	session := l.stream.session
	session.mu.Lock()
	defer session.mu.Unlock()
	for {
		switch {
		case l.readDeadline.passed():
			return 0, os.ErrDeadlineExceeded
		case l.received.Len() > 0:
			n, _ := l.received.Read(p)
			l.giveBack(n)
			return n, nil
		case l.peerDone:
			return 0, io.EOF
		case l.stream.err != nil:
			return 0, l.stream.err
		}
		l.changed.Wait()
	}
}

func (l *Lane) giveBack(n int) {
	if l.consumed += n; l.consumed >= laneWindow/4 && l.stream.err == nil {
		l.send(frameCredit, binary.BigEndian.AppendUint32(nil, uint32(l.consumed)))
		l.consumed = 0
	}
}

func (l *Lane) Write(p []byte) (int, error) {
	session := l.stream.session
	session.mu.Lock()
	defer session.mu.Unlock()
	written := 0
	for written < len(p) {
		switch {
		case l.stream.err != nil:
			return written, l.stream.err
		case l.done:
			return written, io.ErrClosedPipe
		case l.writeDeadline.passed():
			return written, os.ErrDeadlineExceeded
		case l.credit == 0:
			l.changed.Wait()
		case session.backlog() >= queueSoftLimit:
			session.dequeued.Wait()
		default:
			n := min(len(p)-written, l.credit, maxPayload)
			l.sendData(p[written : written+n])
			written += n
		}
	}
	return written, nil
}

// CloseWrite tells the peer that nothing follows.
func (l *Lane) CloseWrite() error {
	l.stream.session.mu.Lock()
	defer l.stream.session.mu.Unlock()
	if !l.done && l.stream.err == nil {
		l.done = true
		l.send(frameEOF, nil)
		l.changed.Broadcast()
	}
	return nil
}

// SetReadDeadline is as on a [net.Conn].
func (l *Lane) SetReadDeadline(t time.Time) error { return l.setDeadline(&l.readDeadline, t) }

// SetWriteDeadline is as on a [net.Conn].
func (l *Lane) SetWriteDeadline(t time.Time) error { return l.setDeadline(&l.writeDeadline, t) }

type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) passed() bool { return !d.at.IsZero() && !time.Now().Before(d.at) }

func (l *Lane) setDeadline(d *deadline, t time.Time) error {
	session := l.stream.session
	session.mu.Lock()
	defer session.mu.Unlock()
	if d.timer != nil {
		d.timer.Stop()
	}
	*d = deadline{at: t}
	if !t.IsZero() {
		d.timer = time.AfterFunc(time.Until(t), func() {
			session.mu.Lock()
			defer session.mu.Unlock()
			l.changed.Broadcast()
			session.dequeued.Broadcast()
		})
	}
	return nil
}

func (l *Lane) send(kind frameKind, payload []byte) {
	l.stream.session.send(frame{kind: kind, lane: l.id, stream: l.stream.id, payload: payload})
}

func (l *Lane) sendData(p []byte) {
	l.credit -= len(p)
	l.send(frameData, p)
}

func (l *Lane) deliver(p []byte) error {
	if l.peerDone || l.received.Len()+l.consumed+len(p) > laneWindow {
		return violation("more data than it had credit for")
	}
	l.received.Write(p)
	l.changed.Broadcast()
	return nil
}

func (l *Lane) grant(n uint32) error {
	if int64(l.credit)+int64(n) > laneWindow {
		return violation("credit for data that it never got")
	}
	l.credit += int(n)
	l.changed.Broadcast()
	return nil
}
