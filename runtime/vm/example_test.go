package vm_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/gondolin/gondolin/runtime/policy"
	"github.com/gondolin/gondolin/runtime/vfs"
	"github.com/gondolin/gondolin/runtime/vm"
)

// A guest that reads the current folder and reaches one host. The image comes
// from `gondolin build debian-lite`.
func Example() {
	ctx := context.Background()
	project, err := vfs.Host(".")
	if err != nil {
		log.Fatal(err)
	}
	defer project.Close()

	sandbox, err := vm.Start(ctx, vm.Config{
		Image:   "debian-lite",
		Network: policy.Network{Allow: []string{"api.github.com"}},
		Mounts:  map[string]vfs.Provider{"/src": vfs.ReadOnly(project)},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer sandbox.Close()
	out, err := sandbox.Command(ctx, "ls", "/src").Output()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", out)
}

// A limit ends a command and all that it started, and the sandbox goes on.
func ExampleLimits() {
	ctx := context.Background()
	sandbox, err := vm.Start(ctx, vm.Config{Image: "debian-lite"})
	if err != nil {
		log.Fatal(err)
	}
	defer sandbox.Close()

	cmd := sandbox.Command(ctx, "sh", "-c", "while :; do :; done")
	cmd.Limits.Time = time.Second
	if exit, ok := errors.AsType[*vm.ExitError](cmd.Run()); ok {
		fmt.Println(exit.Code, exit.Limit)
	}
}

// A fork goes on from the original's memory, here with a file in a tmpfs.
func ExampleSandbox_Snapshot() {
	ctx := context.Background()
	sandbox, err := vm.Start(ctx, vm.Config{Image: "debian-lite"})
	if err != nil {
		log.Fatal(err)
	}
	defer sandbox.Close()
	if err := sandbox.WriteFile(ctx, "/run/note", []byte("set up once"), 0o644); err != nil {
		log.Fatal(err)
	}

	id, err := sandbox.Snapshot(ctx, vm.SnapshotOptions{WithMemory: true, Temporary: true})
	if err != nil {
		log.Fatal(err)
	}
	fork, err := vm.Start(ctx, vm.Config{Resume: id.String()})
	if err != nil {
		log.Fatal(err)
	}
	defer fork.Close()
	note, err := fork.ReadFile(ctx, "/run/note")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", note)
}
