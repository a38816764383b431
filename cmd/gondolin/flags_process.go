package main

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/internal/bytesize"
	"github.com/gondolin/gondolin/internal/duration"
	"github.com/gondolin/gondolin/runtime/vm"
)

var (
	limitFlagNames   = []string{"timeout", "cpu-time", "pids", "memory-limit", "max-output"}
	processFlagNames = slices.Concat([]string{"env", "cwd", "user"}, limitFlagNames)
)

// processFlags describe commands: one of them, or all of a sandbox's.
type processFlags struct {
	env               []string
	dir, user         string
	timeout, cpuTime  duration.Duration
	processes         int
	memory, maxOutput bytesize.Size
}

func (*processFlags) section() string { return sectionProcess }

func (f *processFlags) define(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set `NAME=VALUE`, or pass on the host's NAME (repeatable)")
	flags.StringVar(&f.dir, "cwd", "", "the working `DIR` in the guest (default: the image's)")
	flags.StringVarP(&f.user, "user", "u", "", "run as `USER[:GROUP]`, by name or number (default: the image's)")
	flags.Var(&f.timeout, "timeout", "kill a command after this long, as in 30s or 5m, and exit with 124")
	flags.Var(&f.cpuTime, "cpu-time", "kill a command after this much processor time")
	flags.IntVar(&f.processes, "pids", 0, "kill a command that wants more processes and threads than this")
	flags.Var(&f.memory, "memory-limit", "kill a command that needs more memory than this")
	flags.Var(&f.maxOutput, "max-output", "kill a command that prints more than this")
	flags.Lookup("memory-limit").DefValue, flags.Lookup("max-output").DefValue = "0", "0"
}

func (f *processFlags) configure(_ context.Context, app *app, l *launch) error {
	config := &l.config
	config.Env = append(config.Env, expandEnv(app, f.env)...)
	config.Dir, config.User = cmp.Or(f.dir, config.Dir), cmp.Or(f.user, config.User)
	config.Limits = f.over(config.Limits)
	return nil
}

// apply gives the flags to one command of a sandbox that they did not configure.
func (f *processFlags) apply(app *app, cmd *vm.Cmd) {
	cmd.Env = append(cmd.Env, expandEnv(app, f.env)...)
	cmd.Dir, cmd.User, cmd.Limits = f.dir, f.user, f.over(cmd.Limits)
}

func (f *processFlags) over(limits vm.Limits) vm.Limits {
	return vm.Limits{
		Time:      cmp.Or(time.Duration(f.timeout), limits.Time),
		CPUTime:   cmp.Or(time.Duration(f.cpuTime), limits.CPUTime),
		Processes: cmp.Or(f.processes, limits.Processes),
		Memory:    cmp.Or(int64(f.memory), limits.Memory),
		Output:    cmp.Or(int64(f.maxOutput), limits.Output),
	}
}

// expandEnv gives a bare NAME the host's value.
func expandEnv(app *app, variables []string) (env []string) {
	for _, variable := range variables {
		if strings.Contains(variable, "=") {
			env = append(env, variable)
		} else if value, set := os.LookupEnv(variable); set {
			env = append(env, variable+"="+value)
		} else {
			app.log.Warn("--env " + variable + ": the host has no such variable, so it is left out")
		}
	}
	return env
}
