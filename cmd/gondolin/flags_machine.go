package main

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/bytesize"
	"github.com/gondolin/gondolin/runtime/vm"
)

// machineFlags describe the virtual hardware.
type machineFlags struct {
	memory, rootSize     bytesize.Size
	cpus                 int
	accel, vmm, rootMode string
}

func init() { registerFlags(stageFlags, func() flagGroup { return &machineFlags{} }) }

func (*machineFlags) section() string { return sectionMachine }

func (f *machineFlags) define(flags *pflag.FlagSet) {
	flags.Var(&f.memory, "memory", "the guest's memory (default 1GiB)")
	flags.IntVar(&f.cpus, "cpus", 0, "the guest's processors (default 2)")
	flags.StringVar(&f.accel, "accel", "", "the `ACCELERATOR`: auto, kvm, hvf or tcg (default $GONDOLIN_ACCEL, else auto)")
	flags.StringVar(&f.vmm, "vmm", "", "the virtual machine `MONITOR`; only qemu is supported")
	flags.Var(&f.rootSize, "rootfs-size", "grow the root file system to at least this size")
	flags.StringVar(&f.rootMode, "rootfs-mode", "", "the `MODE` of writes to the root: cow, memory or readonly (default: the image's)")
}

func (f *machineFlags) configure(_ context.Context, _ *app, l *launch) error {
	if vmm := strings.ToLower(cmp.Or(f.vmm, os.Getenv("GONDOLIN_VMM"), "qemu")); vmm != "qemu" {
		return usageErrorf("the monitor %q (from --vmm or GONDOLIN_VMM) is not supported; gondolin runs its guests in qemu", vmm)
	}
	config := &l.config
	config.Memory = cmp.Or(int64(f.memory), config.Memory)
	config.CPUs = cmp.Or(f.cpus, config.CPUs)
	config.Accel = cmp.Or(vm.Accel(strings.ToLower(f.accel)), config.Accel, defaultAccel())
	config.CPUModel = os.Getenv("GONDOLIN_CPU")
	config.RootSize = cmp.Or(int64(f.rootSize), config.RootSize)
	config.RootMode = cmp.Or(image.DiskMode(strings.ToLower(f.rootMode)), config.RootMode)
	return nil
}

func defaultAccel() vm.Accel { return vm.Accel(strings.ToLower(os.Getenv("GONDOLIN_ACCEL"))) }
