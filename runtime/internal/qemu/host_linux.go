package qemu

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/gondolin/gondolin/cache/image"
)

// Native is this operating system's accelerator.
const Native = KVM

func checkNative() *Unusable {
	const enable = "enable virtualization in the firmware, or nested virtualization for this machine"
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return &Unusable{"you may not open /dev/kvm", `run: sudo usermod -aG kvm "$USER", and log in again`}
	case err != nil:
		return &Unusable{"this host has no /dev/kvm", enable + ", then run: sudo modprobe kvm_intel || sudo modprobe kvm_amd"}
	}
	device.Close()
	// Some hypervisors offer the device without the means, and guests hang under it.
	if image.HostArch() == image.AMD64 && !canVirtualize(firstProcessor()) {
		return &Unusable{"/dev/kvm opens, but the processor shows neither vmx nor svm", enable}
	}
	return nil
}

var firstProcessor = sync.OnceValue(func() string {
	file, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, 8<<10))
	first, _, _ := strings.Cut(string(text), "\n\n")
	return first
})

func canVirtualize(processor string) bool {
	words := strings.Fields(processor)
	return slices.Contains(words, "vmx") || slices.Contains(words, "svm")
}

// HostProcessor describes what the model "host" stands for here.
func HostProcessor() string {
	var facts []string
	for line := range strings.Lines(firstProcessor()) {
		name, value, _ := strings.Cut(line, ":")
		if slices.Contains([]string{"model name", "flags", "Features", "CPU implementer", "CPU part"}, strings.TrimSpace(name)) {
			facts = append(facts, strings.TrimSpace(value))
		}
	}
	return strings.Join(facts, "; ")
}

// InstallCommand returns the command that installs QEMU for such guests.
func InstallCommand(arch image.Arch) string {
	debian, fedora := "qemu-system-x86", "qemu-system-x86-core"
	if arch == image.ARM64 {
		debian, fedora = "qemu-system-arm", "qemu-system-aarch64-core"
	}
	for _, manager := range [][2]string{
		{"/usr/bin/dnf", "dnf install " + fedora},
		{"/usr/bin/pacman", "pacman -S " + fedora[:len(fedora)-len("-core")]},
		{"/sbin/apk", "apk add " + programName(arch)},
	} {
		if _, err := os.Stat(manager[0]); err == nil {
			return "sudo " + manager[1]
		}
	}
	return "sudo apt-get install --no-install-recommends " + debian
}
