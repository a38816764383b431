//go:build linux

package agent

import (
	"context"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gondolin/gondolin/internal/guest/wire"
)

// preloads run before a boot is saved, so that no sandbox pays for them again.
// They must not depend on a disk's content, a policy or a mount.
var preloads []func(*agent) error

func init() {
	features = append(features, func(a *agent, routes wire.Routes) { wire.Preload.Handle(routes, a.preload) })
}

func (a *agent) preload(context.Context, wire.None) (wire.None, error) {
	for _, group := range []moduleGroup{networkModules, fuseModules, overlayModules} {
		_ = a.modules.load(group) // Whoever needs the group reports its failure.
	}
	for _, preload := range preloads {
		if err := preload(a); err != nil {
			return wire.None{}, err
		}
	}
	wire.PrepareCodecs()
	_ = awaitDisk() // Mounting reports its failure.
	_, _ = devNull()
	if group, err := a.cgroups.acquire(wire.Limits{}); err == nil {
		a.cgroups.release(group)
	}
	return wire.None{}, nil
}

// rehearse starts a program and kills it. An emulator translates code when that
// first runs, so the first command finds the kernel's part of this done.
func (a *agent) rehearse() {
	attr := &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Setsid: true}}
	if pid, exited, err := a.children.start("/proc/self/exe", []string{"rehearsal"}, attr); err == nil {
		_ = unix.Kill(pid, unix.SIGKILL)
		<-exited
	}
}
