package guest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/gondolin/gondolin/cache/image"
)

// These pin whatever a user's Go settings could change in the binary. An empty
// variable would let `go env -w` through, so none is empty.
var (
	buildFlags = []string{"-trimpath", "-buildvcs=false", "-pgo=off", "-ldflags=-s -w -buildid="}
	buildEnv   = []string{
		"CGO_ENABLED=0", "GOOS=linux", "GOAMD64=v1", "GOARM64=v8.0", "GOEXPERIMENT=,", "GOFIPS140=off",
		"GOFLAGS=-mod=readonly", "GOWORK=off", "GO111MODULE=on",
	}
)

var errNoCompiler = errors.New("this gondolin carries the guest agent as source, and no `go` is on the PATH to compile it; " +
	"install Go, or use a release of gondolin, which needs none")

// Compile builds the agent from the embedded source, in the empty folder dir.
// Offline, it uses only the modules that Go has already fetched.
func Compile(ctx context.Context, dir string, arch image.Arch, offline bool) ([]byte, error) {
	compiler, err := exec.LookPath("go")
	if err != nil {
		return nil, errNoCompiler
	}
	for _, file := range sourceFiles() {
		name := filepath.Join(dir, file.name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, file.data, 0o644)); err != nil {
			return nil, fmt.Errorf("writing the guest agent's source: %w", err)
		}
	}
	cmd := exec.CommandContext(ctx, compiler, slices.Concat([]string{"build", "-o", "init"}, buildFlags, []string{"./internal/guest/agent/cmd"})...)
	cmd.Dir = dir
	cmd.Env = slices.Concat(cmd.Environ(), buildEnv, []string{"GOARCH=" + arch.GoName(), "GOTMPDIR=" + dir})
	if offline {
		cmd.Env = append(cmd.Env, "GOPROXY=off")
	}
	if output, err := cmd.CombinedOutput(); ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, fmt.Errorf("compiling the guest agent for %s: %w\n%s", arch, err, bytes.TrimSpace(output))
	}
	return os.ReadFile(filepath.Join(dir, "init"))
}
