package qemu

import (
	"fmt"

	"github.com/gondolin/gondolin/cache/image"
)

// Accelerator is how QEMU runs a guest's instructions.
type Accelerator string

// The accelerators.
const (
	KVM Accelerator = "kvm"
	HVF Accelerator = "hvf"
	TCG Accelerator = "tcg"
)

func (a Accelerator) option() string {
	if a == TCG {
		return "tcg,tb-size=256"
	}
	return string(a)
}

// Unusable says why an accelerator cannot be used, and how to mend that.
type Unusable struct{ Reason, Remedy string }

func (u *Unusable) Error() string {
	if u.Remedy == "" {
		return u.Reason
	}
	return u.Reason + "; " + u.Remedy
}

// Check returns nil if this host should be able to run such a guest with a.
func (a Accelerator) Check(arch image.Arch) *Unusable {
	switch {
	case a == TCG:
		return nil
	case a != Native:
		return &Unusable{Reason: fmt.Sprintf("this operating system has no %s", a)}
	case arch != image.HostArch():
		return &Unusable{Reason: fmt.Sprintf("the guest is %s and the host is %s", arch, image.HostArch())}
	}
	return checkNative()
}

// DefaultCPU returns the processor model for a guest.
func DefaultCPU(arch image.Arch, accel Accelerator) string {
	switch {
	case accel == HVF && arch == image.AMD64:
		// HVF offers both, but guests that use gigabyte pages or AVX-512 crash under it.
		return "host,pdpe1gb=off,avx512vl=off"
	case accel != TCG:
		return "host"
	case arch == image.ARM64:
		// Newer models bring pointer authentication and SVE, which emulate slowly.
		return "cortex-a72"
	}
	// With ERMS or FSRM, programs copy by REP MOVSB, which TCG does a byte at a time.
	return "max,la57=off,erms=off,fsrm=off"
}
