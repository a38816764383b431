// Generate keeps what package guest embeds up to date. It runs in that package's
// folder, and writes the agent's module files or, with -agents, its binaries.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/guest"
)

func main() {
	agents := flag.Bool("agents", false, "compile the agents that the build tag \"prebuilt\" embeds")
	flag.Parse()
	write := writeModuleFiles
	if *agents {
		write = writeAgents
	}
	if err := write(); err != nil {
		log.Fatal(err)
	}
}

func writeModuleFiles() error {
	files, err := moduleFiles()
	if err != nil {
		return err
	}
	for name, text := range files {
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func writeAgents() error {
	stale, _ := filepath.Glob("prebuilt/*") // The pattern is well formed.
	wanted := map[string]bool{}
	for _, arch := range []image.Arch{image.AMD64, image.ARM64} {
		wanted[guest.PrebuiltName(arch)] = true
		if err := writeAgent(arch); err != nil {
			return err
		}
	}
	for _, name := range stale {
		if !wanted[name] {
			if err := os.Remove(name); err != nil {
				return err
			}
		}
	}
	return nil
}

func writeAgent(arch image.Arch) error {
	name := guest.PrebuiltName(arch)
	if _, err := os.Stat(name); err == nil {
		return nil
	}
	dir, err := os.MkdirTemp("", "gondolin-agent-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary, err := guest.Compile(context.Background(), dir, arch, false)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(name, binary, 0o644)
}
