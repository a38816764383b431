// Package qemu starts and steers QEMU processes. Every disk and channel is
// handed over as an open file, so QEMU opens no path that an image names, and
// nothing is left on the host when it dies.
package qemu

import (
	"io"
	"os"

	"github.com/gondolin/gondolin/cache/image"
)

// Hardware is all that saved memory depends on, besides the kernel.
type Hardware struct {
	Arch   image.Arch  `json:"arch"`
	Accel  Accelerator `json:"accel"`
	CPU    string      `json:"cpu"`
	CPUs   int         `json:"cpus"`
	Memory int64       `json:"memory"`
	// DiskSize and ReadOnlyDisk are read by the guest once, at boot.
	DiskSize     int64 `json:"diskSize"`
	ReadOnlyDisk bool  `json:"readOnlyDisk,omitempty"`
}

// Spec describes a virtual machine.
type Spec struct {
	Program string
	Hardware
	Kernel, Initramfs string
	// Cmdline is added to the kernel's command line.
	Cmdline string

	// Disk is a backing chain, base first. Without one the disk is all zeros.
	Disk []Layer
	// Durable makes the guest's flushes reach the host's disk.
	Durable bool

	// RAM, if set, backs the guest's memory: privately, unless ShareRAM is set.
	RAM      *os.File
	ShareRAM bool
	// Incoming makes QEMU wait for [Process.LoadState] instead of booting.
	Incoming bool

	// Console receives the guest's console and QEMU's own messages.
	Console io.Writer
}

// Layer is one file of a backing chain.
type Layer struct {
	File *os.File
	// Raw is set for a file that is not qcow2.
	Raw bool
}
