package guest

import (
	"context"
	"log/slog"
	"os"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/cache/image"
)

// Config says which agent is wanted, and where it is kept.
type Config struct {
	Store *cache.Store
	Arch  image.Arch
	// Offline keeps the compiler from fetching modules.
	Offline bool
	Log     *slog.Logger
}

// Agent returns the agent's binary.
func Agent(ctx context.Context, cfg Config) (cache.Blob, error) {
	blobs, err := cfg.Store.Do(ctx, cache.NewKey("agent/1", Fingerprint(), cfg.Arch), func() ([]cache.Blob, error) {
		binary, err := prebuilt.ReadFile(PrebuiltName(cfg.Arch))
		if err != nil {
			if binary, err = cfg.compile(ctx); err != nil {
				return nil, err
			}
		}
		blob, err := cfg.Store.PutBytes(binary)
		return []cache.Blob{blob}, err
	})
	if err != nil {
		return cache.Blob{}, err
	}
	return blobs[0], nil
}

func (c Config) compile(ctx context.Context) ([]byte, error) {
	if c.Log != nil {
		c.Log.Info("compiling the guest agent, once", "arch", c.Arch)
	}
	dir, err := c.Store.TempDir()
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	return Compile(ctx, dir, c.Arch, c.Offline)
}
