// Gondolin builds small Linux images and runs untrusted code in disposable VMs
// whose network, secrets and files the host controls.
//
// Each command has a file of its own that registers it. The files turn flags
// and the environment into library calls, and results into output.
package main

import (
	"context"
	"os"
)

func main() {
	ctx, stop := withSignals(context.Background())
	status := run(ctx, commandLine(os.Args))
	stop()
	os.Exit(status)
}

// run runs one command line and returns its exit status.
func run(ctx context.Context, args []string) int {
	app := newApp()
	root := newRootCommand(app)
	root.SetArgs(joinOptionalValues(root, args))
	cmd, err := root.ExecuteContextC(ctx)
	app.close()
	return report(ctx, cmd, err)
}
