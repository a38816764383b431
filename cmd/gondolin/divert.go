package main

import (
	"os"
	"sync/atomic"
)

// diverted, while set, gets the signals that would otherwise end the command line.
var diverted atomic.Pointer[chan<- os.Signal]

func divertSignals(to chan<- os.Signal) (release func()) {
	diverted.Store(&to)
	return func() { diverted.Store(nil) }
}

// nextSignal returns the next signal that is not diverted, or nil once done is closed.
func nextSignal(signals <-chan os.Signal, done <-chan struct{}) os.Signal {
	for {
		select {
		case <-done:
			return nil
		case caught := <-signals:
			to := diverted.Load()
			if to == nil {
				return caught
			}
			select {
			case *to <- caught:
			default:
			}
		}
	}
}
