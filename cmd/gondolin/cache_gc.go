package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/bytesize"
	"github.com/gondolin/gondolin/internal/duration"
	"github.com/gondolin/gondolin/internal/savedmemory"
)

func newCacheGCCommand(app *app) *cobra.Command {
	var collection cache.Collection
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Free the space that nothing needs",
		Long: `Remove downloads, build results, untagged images and saved boots: all of them, or
with --max-size those used longest ago. What tags, snapshots, sandboxes and running
builds need always stays, so this is safe at any moment.`,
		Example: "  gondolin cache gc --max-size 20GiB --dry-run",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().Var((*bytesize.Size)(&collection.Budget), "max-size", "stop once the store is no larger than this")
	cmd.Flags().Var((*duration.Duration)(&collection.MinAge), "older-than", "spare what was used within this time, such as 12h or 7d")
	cmd.Flags().BoolVar(&collection.DryRun, "dry-run", false, "remove nothing, and list what would go")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return app.collect(cmd.Context(), cmd.OutOrStdout(), collection, *asJSON)
	}
	return cmd
}

func (a *app) collect(ctx context.Context, stdout io.Writer, c cache.Collection, asJSON bool) error {
	store, err := a.store()
	if err != nil {
		return err
	}
	result, err := store.Collect(ctx, c)
	if err == nil && !c.DryRun {
		err = image.Prune(ctx, store)
	}
	if err != nil {
		return err
	}
	boots := savedmemory.In(store)
	if _, size := boots.Usage(); c.MinAge > 0 || c.Budget > 0 && result.Kept+size <= c.Budget {
		result.Kept += size
	} else if result.Freed += size; !c.DryRun {
		boots.Trim(0)
	}
	if c.Budget > 0 && result.Kept > c.Budget {
		a.log.Warn("the rest is in use; `gondolin image rm`, `snapshot rm` and `rm` release what tags, snapshots and sandboxes keep")
	}
	if asJSON {
		return printJSON(stdout, result)
	}
	list, summary := newTable(), "freed %s; the store holds %s"
	if c.DryRun {
		summary = "would free %s; the store would hold %s"
		for _, blob := range result.Removed {
			list.row(blob.Digest.String(), bytesize.Format(blob.Size))
		}
	}
	list.row(fmt.Sprintf(summary, bytesize.Format(result.Freed), bytesize.Format(result.Kept)))
	return list.print(stdout)
}
