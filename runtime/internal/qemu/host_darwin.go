package qemu

import (
	"golang.org/x/sys/unix"

	"github.com/gondolin/gondolin/cache/image"
)

// Native is this operating system's accelerator.
const Native = HVF

func checkNative() *Unusable {
	if translated, _ := unix.SysctlUint32("sysctl.proc_translated"); translated == 1 {
		return &Unusable{"this program is for Intel Macs and runs under Rosetta", "install its build for darwin/arm64"}
	}
	if supported, err := unix.SysctlUint32("kern.hv_support"); err != nil || supported == 0 {
		return &Unusable{Reason: "this Mac does not offer the Hypervisor framework, as is usual inside a virtual machine"}
	}
	return nil
}

// HostProcessor describes what the model "host" stands for here.
func HostProcessor() string {
	brand, _ := unix.Sysctl("machdep.cpu.brand_string")
	return brand
}

// InstallCommand returns the command that installs QEMU for such guests.
func InstallCommand(image.Arch) string { return "brew install qemu" }
