package qemu

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/digitalocean/go-qemu/qmp"
)

// commandTimeout is generous, because pausing waits for the disk.
const commandTimeout = 2 * time.Minute

// monitor gives go-qemu's QMP client deadlines and replies of their own.
type monitor struct {
	mu        sync.Mutex // held while the client is in use
	client    *qmp.SocketMonitor
	connected bool
}

// newMonitor returns a monitor and the listening socket for QEMU. The client can
// only dial a path, which is removed again before QEMU starts.
func newMonitor() (*monitor, *os.File, error) {
	// Not the user's temporary folder, which can be too long for a socket's address.
	dir, err := os.MkdirTemp("/tmp", "gondolin-")
	if err != nil {
		if dir, err = os.MkdirTemp("", "gondolin-"); err != nil {
			return nil, nil, err
		}
	}
	defer os.RemoveAll(dir)
	address := &net.UnixAddr{Net: "unix", Name: filepath.Join(dir, "qmp")}
	listener, err := net.ListenUnix(address.Net, address)
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return nil, nil, err
	}
	client, err := qmp.NewSocketMonitor(address.Net, address.Name, commandTimeout)
	return &monitor{client: client}, socket, err
}

// Close is called once QEMU is gone, which ends any command under way.
func (m *monitor) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.client.Disconnect()
}

// arguments holds those of every command that we use.
type arguments struct {
	URI          string       `json:"uri,omitempty"`
	FDName       string       `json:"fdname,omitempty"`
	Capabilities []capability `json:"capabilities,omitempty"`
	MaxBandwidth int64        `json:"max-bandwidth,omitempty"`
}

type capability struct {
	Name  string `json:"capability"`
	State bool   `json:"state"`
}

type command struct {
	Execute   string    `json:"execute"`
	Arguments arguments `json:"arguments,omitzero"`
	file      *os.File
}

// run sends the commands in turn, and returns the last one's reply.
func (m *monitor) run(ctx context.Context, commands ...command) (reply []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	type result struct {
		reply []byte
		err   error
	}
	for _, c := range commands {
		done := make(chan result, 1)
		go func() {
			reply, err := m.exchange(ctx, c)
			done <- result{reply, err}
		}()
		select {
		case r := <-done:
			reply, err = r.reply, r.err
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("QEMU's %s: %w", c.Execute, err)
		}
	}
	return reply, nil
}

func (m *monitor) exchange(ctx context.Context, c command) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// A command that was given up must not overtake the one that undoes it.
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if !m.connected {
		if err := m.client.Connect(); err != nil {
			return nil, err
		}
		m.connected = true
	}
	request, err := json.Marshal(c)
	if err != nil {
		return nil, err
	}
	reply, err := m.client.RunWithFile(request, c.file)
	if _, cut := errors.AsType[*json.SyntaxError](err); cut {
		err = errors.New("the monitor closed")
	}
	return bytes.Clone(reply), err
}
