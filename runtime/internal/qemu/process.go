package qemu

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gondolin/gondolin/internal/guest/wire"
)

const socketBuffer = 4 << 20

// Process is a running QEMU. It never outlives this process.
type Process struct {
	// Agent and Files are the guest's virtio-serial ports. Network carries
	// Ethernet frames, each after its length.
	Agent, Files, Network net.Conn

	cmd     *exec.Cmd
	monitor *monitor
	console *consoleTail
	closers []io.Closer
	done    chan struct{}
}

// Launch starts QEMU and returns without waiting for the guest.
func Launch(spec Spec) (_ *Process, err error) {
	for _, path := range []*string{&spec.Kernel, &spec.Initramfs} {
		if *path, err = filepath.Abs(*path); err != nil {
			return nil, err
		}
	}
	p := &Process{console: &consoleTail{copy: spec.Console}, done: make(chan struct{})}
	var ends channels
	var console net.Conn
	defer func() {
		for _, end := range []*os.File{ends.monitor, ends.console, ends.agent, ends.files, ends.network} {
			end.Close()
		}
		if err != nil {
			p.closeConnections()
			err = fmt.Errorf("starting %s: %w", spec.Program, err)
		}
	}()
	if p.monitor, ends.monitor, err = newMonitor(); err != nil {
		return nil, err
	}
	p.closers = append(p.closers, p.monitor)
	for ours, theirs := range map[*net.Conn]**os.File{
		&console: &ends.console, &p.Agent: &ends.agent, &p.Files: &ends.files, &p.Network: &ends.network,
	} {
		if *ours, *theirs, err = socketPair(); err != nil {
			return nil, err
		}
		p.closers = append(p.closers, *ours)
	}

	line := spec.commandLine(ends)
	p.cmd = exec.Command(spec.Program, line.args...)
	p.cmd.ExtraFiles, p.cmd.Stderr = line.files, ends.console
	// The host's environment may hold secrets.
	p.cmd.Env = []string{}
	// QEMU looks for firmware in its working directory first, and ours may be one
	// that a guest has written to.
	p.cmd.Dir = "/"
	wait, err := startBound(p.cmd)
	if err != nil {
		return nil, err
	}
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(p.console, console)
	}()
	go func() {
		defer close(p.done)
		wait()
		_ = console.SetReadDeadline(time.Now().Add(time.Second))
		<-copied
	}()
	return p, nil
}

func socketPair() (net.Conn, *os.File, error) {
	// macOS cannot make sockets close-on-exec in one step.
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	for _, fd := range fds {
		// The host may grant less, which is only slower.
		_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, socketBuffer)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "qemu"), os.NewFile(uintptr(fds[1]), "qemu")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	return conn, theirs, err
}

// PID returns QEMU's process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed when QEMU has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Kill ends QEMU at once, and returns when it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.done
	p.closeConnections()
}

func (p *Process) closeConnections() {
	for _, closer := range p.closers {
		closer.Close()
	}
}

// Explain adds to a failure how QEMU ended, if it has, and the console's last lines.
func (p *Process) Explain(failure error) error {
	// A closed connection is usually noticed just before the exit is.
	select {
	case <-p.done:
		switch state := p.cmd.ProcessState; {
		case errors.Is(failure, wire.ErrViolation):
		case state.Success():
			failure = errors.New("the guest shut down or crashed")
		default:
			failure = fmt.Errorf("QEMU ended with %s", state)
		}
	case <-time.After(200 * time.Millisecond):
	}
	if tail := p.console.String(); tail != "" {
		return fmt.Errorf("%w; the console ended with:\n%s", failure, tail)
	}
	return failure
}
