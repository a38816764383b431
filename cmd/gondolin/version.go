package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func init() { register(newVersionCommand) }

type versionInfo struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// readVersion returns what the Go toolchain stamped: a release's tag, or a
// pseudo-version that names the commit.
func readVersion() versionInfo {
	version := versionInfo{"devel", runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		version.Version = info.Main.Version
	}
	return version
}

func newVersionCommand(*app) *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		version := readVersion()
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), version)
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "gondolin %s (%s, %s)\n", version.Version, version.Go, version.Platform)
		return err
	}
	return cmd
}
