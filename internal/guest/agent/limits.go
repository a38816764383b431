//go:build linux

package agent

import (
	"errors"
	"strconv"
	"time"

	"github.com/gondolin/gondolin/internal/guest/wire"
)

const (
	limitCheckInterval = 50 * time.Millisecond
	// maxProcesses is the most that Linux has, and the highest limit that it takes.
	maxProcesses = 1 << 22
)

func (g *cgroup) applyLimits() error {
	var err error
	if g.limits.Processes > 0 {
		err = errors.Join(enableController("pids"), g.write("pids.max", strconv.Itoa(min(g.limits.Processes, maxProcesses))))
	}
	if g.limits.Memory > 0 && err == nil {
		err = errors.Join(
			enableController("memory"),
			g.write("memory.max", strconv.FormatInt(g.limits.Memory, 10)),
			g.write("memory.oom.group", "1"),
		)
	}
	return err
}

func enableController(name string) error {
	return errors.Join(
		(&cgroup{path: cgroupRoot}).write("cgroup.subtree_control", "+"+name),
		(&cgroup{path: limitedCgroups}).write("cgroup.subtree_control", "+"+name),
	)
}

// reachedLimit returns the limit that the cgroup has run into, if any.
func (g *cgroup) reachedLimit() wire.Limit {
	switch {
	case g.limits.Memory > 0 && g.counter("memory.events", "oom_kill") > 0:
		return wire.LimitMemory
	case g.limits.Processes > 0 && g.counter("pids.events", "max") > 0:
		return wire.LimitProcesses
	case g.limits.CPUTime > 0 && g.counter("cpu.stat", "usage_usec") >= g.limits.CPUTime.Microseconds():
		return wire.LimitCPUTime
	}
	return ""
}

// enforceLimits kills the cgroup when it reaches a limit. It returns when the
// cgroup is empty, so it also covers what a command leaves in the background.
func (g *cgroup) enforceLimits() {
	for g.limits != (wire.Limits{}) && !g.empty() {
		if g.reachedLimit() != "" {
			g.kill()
			return
		}
		time.Sleep(limitCheckInterval)
	}
}
