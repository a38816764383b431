package qemu

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"

	"github.com/gondolin/gondolin/cache/image"
)

func programName(arch image.Arch) string { return "qemu-system-" + string(arch) }

// Find returns the path of the QEMU that runs such guests.
func Find(arch image.Arch) (string, error) {
	path, err := exec.LookPath(programName(arch))
	if err != nil {
		return "", fmt.Errorf("%s is not on the PATH; install it with: %s", programName(arch), InstallCommand(arch))
	}
	return path, nil
}

// Version asks a QEMU for its version, such as 7.2.19.
func Version(ctx context.Context, program string) (string, error) {
	out, err := exec.CommandContext(ctx, program, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("asking %s for its version: %w", program, err)
	}
	version := regexp.MustCompile(`\d+\.\d+\.\d+`).Find(out)
	if version == nil {
		return "", fmt.Errorf("%s --version printed no version: %q", program, out)
	}
	return string(version), nil
}
