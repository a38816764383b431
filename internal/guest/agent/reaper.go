//go:build linux

package agent

import (
	"errors"
	"sync"
	"syscall"
)

// reaper is the only caller of wait, since PID 1 also inherits every orphan. So
// children are started through it, never by os/exec.
type reaper struct {
	mu       sync.Mutex
	started  sync.Cond
	starts   int // counts finished starts, so that the loop misses none
	starting int
	waiters  map[int]chan<- syscall.WaitStatus
	// early holds children that ended before their start had returned.
	early     map[int]syscall.WaitStatus
	childless bool
}

func newReaper() *reaper {
	r := &reaper{waiters: map[int]chan<- syscall.WaitStatus{}, early: map[int]syscall.WaitStatus{}}
	r.started.L = &r.mu
	go r.loop()
	return r
}

// start runs a program, and returns its process ID and where its status will arrive.
func (r *reaper) start(path string, args []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	r.mu.Lock()
	r.starting++
	r.mu.Unlock()

	pid, err := syscall.ForkExec(path, args, attr)

	r.mu.Lock()
	defer r.mu.Unlock()
	exited := make(chan syscall.WaitStatus, 1)
	if status, ended := r.early[pid]; ended {
		exited <- status
	} else if err == nil {
		r.waiters[pid] = exited
	}
	if r.starting--; r.starting == 0 {
		clear(r.early)
	}
	r.starts++
	r.childless = false
	r.started.Signal()
	return pid, exited, err
}

// idle reports whether the guest has no process but the agent.
func (r *reaper) idle() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.childless
}

func (r *reaper) loop() {
	r.mu.Lock()
	for {
		starts := r.starts
		r.mu.Unlock()
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
		r.mu.Lock()
		switch waiter := r.waiters[pid]; {
		case errors.Is(err, syscall.ECHILD):
			for r.starts == starts {
				r.childless = true
				r.started.Wait()
			}
		case waiter != nil:
			delete(r.waiters, pid)
			waiter <- status
		case err == nil && r.starting > 0:
			r.early[pid] = status
		}
	}
}
