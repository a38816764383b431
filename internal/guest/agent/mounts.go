//go:build linux

package agent

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"sync"
	"syscall"

	"github.com/fxamacker/cbor/v2"
	"golang.org/x/sys/unix"

	"github.com/gondolin/gondolin/internal/guest/agent/fusefs"
	"github.com/gondolin/gondolin/internal/guest/wire"
)

const fileServerName = "serve-files"

// fileServer is the child that serves mounts. The agent cannot do it itself: it
// would wait for itself when it starts a program that is in a mount.
type fileServer struct {
	mu      sync.Mutex
	orders  *os.File
	answers *cbor.Decoder
	// ended is closed when the child has exited, and nil before the first is started.
	ended chan struct{}
}

// mountOrder is answered with the text of its failure, if any.
type mountOrder struct {
	Request  wire.MountRequest
	UID, GID uint32
}

func init() {
	server := &fileServer{}
	features = append(features, func(a *agent, routes wire.Routes) {
		wire.Mount.HandleStream(routes, func(stream *wire.Stream, request wire.MountRequest) error {
			ended, err := server.mount(a, request)
			if err == nil {
				err = wire.Mount.Reply(stream, wire.None{})
			}
			if err != nil {
				return err
			}
			select {
			case <-ended:
				return errors.New("the guest's file server has ended")
			case <-stream.Context().Done():
				return nil
			}
		})
	})
	preloads = append(preloads, func(a *agent) error {
		if server.start(a) == nil { // Whoever needs it reports a failure.
			return server.order(mountOrder{})
		}
		return nil
	})
	helpers[fileServerName] = serveFiles
}

func (s *fileServer) running() bool {
	select {
	case <-s.ended:
		return false
	default:
		return s.ended != nil
	}
}

func (s *fileServer) mount(a *agent, request wire.MountRequest) (<-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	owner, err := resolveUser(request.User)
	if err != nil {
		return nil, err
	}
	if !s.running() {
		if s.ended != nil {
			for _, point := range request.Mounts {
				_ = unix.Unmount(point.Path, unix.MNT_DETACH) // What the last server left is dead.
			}
		}
		if err := s.start(a); err != nil {
			return nil, fmt.Errorf("starting the guest's file server: %w", err)
		}
	}
	return s.ended, s.order(mountOrder{request, owner.Uid, owner.Gid})
}

func (s *fileServer) order(order mountOrder) error {
	var failure string
	if err := errors.Join(cbor.NewEncoder(s.orders).Encode(order), s.answers.Decode(&failure)); err != nil {
		return fmt.Errorf("the guest's file server does not answer: %w", err)
	}
	if failure != "" {
		return errors.New(failure)
	}
	return nil
}

func (s *fileServer) start(a *agent) error {
	if err := a.modules.load(fuseModules); err != nil {
		return err
	}
	device, err := portPath(wire.FilesPort)
	if err != nil {
		return err
	}
	port, err := unix.Open(device, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(port)
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(ends[1])
	orders := os.NewFile(uintptr(ends[0]), "orders")
	_, exited, err := a.children.start(selfPath, []string{"gondolin-agent", fileServerName}, &syscall.ProcAttr{
		Env:   []string{"GOMAXPROCS=1"},
		Files: []uintptr{uintptr(ends[1]), 2, 2, uintptr(port)},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return errors.Join(err, orders.Close())
	}
	ended := make(chan struct{})
	go func() {
		<-exited
		_ = orders.Close()
		close(ended)
	}()
	s.orders, s.answers, s.ended = orders, cbor.NewDecoder(orders), ended
	return nil
}

func serveFiles([]string) error {
	debug.SetGCPercent(400)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0)
	server, err := fusefs.NewServer(os.NewFile(3, wire.FilesPort))
	if err != nil {
		return err
	}
	go exitLast(server)
	for orders := cbor.NewDecoder(os.Stdin); ; {
		var order mountOrder
		if err := orders.Decode(&order); err != nil {
			return err
		}
		var failure string
		if order.Request.Marker != nil {
			// Started in a saved boot, we are still under the root that was mounted over ours.
			err := errors.Join(unix.Chroot("/.."), unix.Chdir("/"))
			if err == nil {
				err = server.Attach(order.Request, order.UID, order.GID)
			}
			if err != nil {
				failure = err.Error()
			}
		}
		if err := cbor.NewEncoder(os.Stdin).Encode(failure); err != nil {
			return err
		}
	}
}

// exitLast lets the other processes save their files when all are asked to end.
func exitLast(server *fusefs.Server) {
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, fatalSignals...)
	for range asked {
		if poll(shutdownGrace, alone) {
			server.Flush()
			os.Exit(0)
		}
	}
}

// alone reports whether no program runs but the agent and this one.
func alone() bool {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, _ := strconv.Atoi(entry.Name()); pid > 1 && pid != os.Getpid() {
			if _, err := os.Readlink("/proc/" + entry.Name() + "/exe"); err == nil { // Kernel threads have none.
				return false
			}
		}
	}
	return true
}
