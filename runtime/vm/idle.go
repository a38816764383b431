package vm

import (
	"sync"
	"time"
)

// StopWhenIdle makes a sandbox from [Start] stop once no other process has been
// connected to it for that long. This process's own commands do not count.
func (s *Sandbox) StopWhenIdle(after time.Duration) error {
	if s.host == nil {
		return errServedElsewhere
	}
	s.host.visitors.watch(after, func() { _ = s.host.stop(ErrStopped) }) // Close reports it.
	return nil
}

// visitors counts the connections to a sandbox's socket.
type visitors struct {
	mu     sync.Mutex
	count  int
	after  time.Duration
	stop   func()
	timer  *time.Timer
	closed bool
}

func (v *visitors) watch(after time.Duration, stop func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.after, v.stop = after, stop
	v.rearm()
}

// enter refuses once stopping is decided, so that no command is cut off by it.
func (v *visitors) enter() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.closed {
		v.count++
		v.rearm()
	}
	return !v.closed
}

func (v *visitors) leave() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.count--
	v.rearm()
}

func (v *visitors) rearm() {
	if v.timer != nil {
		v.timer.Stop()
	}
	if v.count > 0 || v.stop == nil {
		return
	}
	v.timer = time.AfterFunc(v.after, func() {
		v.mu.Lock()
		idle, stop := v.count == 0, v.stop
		v.closed = v.closed || idle
		v.mu.Unlock()
		if idle {
			stop()
		}
	})
}
