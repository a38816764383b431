package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/gondolin/gondolin/runtime/vm"
)

// patientInterrupts is how many interrupts a command may ignore before the next kills it.
const patientInterrupts = 2

// runAttached runs a command on our own standard files, as if it were a local one.
func runAttached(cmd *vm.Cmd) error {
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if !isNullDevice(os.Stdin) {
		cmd.Stdin = os.Stdin
	}
	if sameFile(os.Stdout, os.Stderr) {
		cmd.Stderr = cmd.Stdout // One pipe keeps their order.
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer forwardSignals(cmd)()
	return cmd.Wait()
}

func isNullDevice(file *os.File) bool {
	info, err := file.Stat()
	null, _ := os.Stat(os.DevNull)
	return err != nil || os.SameFile(info, null)
}

func sameFile(a, b *os.File) bool {
	first, _ := a.Stat()
	second, _ := b.Stat()
	return os.SameFile(first, second)
}

// forwardSignals gives the command the signals that would end this process.
func forwardSignals(cmd *vm.Cmd) (stop func()) {
	signals := make(chan os.Signal, 8)
	release := divertSignals(signals)
	// Catching SIGPIPE turns it into a failed write, after which we can clean up.
	signal.Notify(signals, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE)
	done := make(chan struct{})
	go func() {
		for interrupts := 0; ; {
			select {
			case <-done:
				return
			case caught := <-signals:
				if caught == syscall.SIGINT {
					if interrupts++; interrupts > patientInterrupts {
						caught = syscall.SIGKILL
					}
				}
				if caught != syscall.SIGPIPE {
					_ = cmd.Signal(caught) // It may have just ended.
				}
			}
		}
	}()
	return func() {
		release()
		signal.Stop(signals)
		close(done)
	}
}

// commandStatus turns the end of a guest's command into our own.
func commandStatus(err error) error {
	if exit, ok := errors.AsType[*vm.ExitError](err); ok {
		if exit.Limit == "" {
			err = nil
		}
		return exitStatus(exit.Code, err)
	}
	if refused, ok := errors.AsType[*vm.StartError](err); ok {
		return exitStatus(refused.ExitCode(), err)
	}
	if errors.Is(err, syscall.EPIPE) {
		return exitStatus(statusSignal+int(syscall.SIGPIPE), nil)
	}
	return noSandbox(err)
}

// command returns a guest's command with what the flags say about it.
func (t target) command(ctx context.Context, args []string) *vm.Cmd {
	cmd := t.Command(ctx, args[0], args[1:]...)
	t.prepare(cmd)
	return cmd
}
