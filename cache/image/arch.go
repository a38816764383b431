package image

import (
	"fmt"
	"runtime"
	"strings"
)

// Arch is a guest's processor architecture, spelt as Linux and Alpine spell it.
type Arch string

// The architectures that a guest can have.
const (
	AMD64 Arch = "x86_64"
	ARM64 Arch = "aarch64"
)

// ParseArch accepts either spelling of an architecture, in any letter case.
func ParseArch(name string) (Arch, error) {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "x86_64", "x86-64", "amd64", "x64":
		return AMD64, nil
	case "aarch64", "arm64":
		return ARM64, nil
	}
	return "", fmt.Errorf("unknown architecture %q; use x86_64 (amd64) or aarch64 (arm64)", name)
}

// HostArch returns the architecture that this program was compiled for.
func HostArch() Arch {
	if runtime.GOARCH == "arm64" {
		return ARM64
	}
	return AMD64
}

// GoName returns the name that Go, OCI and Debian share: amd64 or arm64.
func (a Arch) GoName() string {
	if a == ARM64 {
		return "arm64"
	}
	return "amd64"
}
