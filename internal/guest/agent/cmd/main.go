//go:build linux

// The agent's program: /init of every image.
package main

import (
	"fmt"
	"os"

	"github.com/gondolin/gondolin/internal/guest/agent"
)

func main() {
	if err := agent.Run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "gondolin agent:", err)
		os.Exit(1)
	}
}
