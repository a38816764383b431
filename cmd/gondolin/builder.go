package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/alpine"
	"github.com/gondolin/gondolin/build"
	"github.com/gondolin/gondolin/build/stepvm"
	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/blame"
	"github.com/gondolin/gondolin/internal/bytesize"
	"github.com/gondolin/gondolin/oci"
)

// buildOptions are the parts of a build's settings that flags fill in. The zero
// value serves a command that builds an image on its way to something else.
type buildOptions struct {
	build.Config
	memory   bytesize.Size
	cpus     int
	upstream upstreamFlags
}

// addFlags adds the flags of every command that may run steps.
func (o *buildOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&o.CacheFrom, "cache-from", nil, "take inputs and steps from the `REF` that --cache-to wrote")
	flags.Var(&o.memory, "memory", "memory of the VM that runs steps (default 1GiB)")
	flags.IntVar(&o.cpus, "cpus", 0, "processors of the VM that runs steps (default 2)")
	o.upstream.register(flags)
	flags.Lookup("allow-internal-host").Usage = "let a host in a step's network have a loopback or private address"
	flags.Lookup("host-secret").Usage = "grant the host's $NAME to the steps that ask for it, as `NAME@HOST`[,HOST...][=VALUE]"
}

// buildConfig completes a build's settings from the environment.
func (a *app) buildConfig(cfg build.Config) (_ build.Config, err error) {
	if text := strings.TrimSpace(os.Getenv("SOURCE_DATE_EPOCH")); text != "" {
		seconds, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return cfg, fmt.Errorf("SOURCE_DATE_EPOCH is %q; set it to seconds since 1970, as `date +%%s` prints them", text)
		}
		cfg.Epoch = time.Unix(int64(seconds), 0)
	}
	cfg.AlpineMirror, cfg.Registries = os.Getenv("GONDOLIN_ALPINE_MIRROR"), oci.HostRegistries(os.Getenv)
	cfg.Progress, cfg.Log = a.progress, a.log
	cfg.Store, err = a.store()
	return cfg, err
}

// build builds a target and tags the image, by default with the recipe's name.
func (a *app) build(ctx context.Context, target *build.Target, options buildOptions, tags ...string) (*image.Image, error) {
	if len(tags) == 0 {
		tags = []string{target.Recipe.Name}
		if _, err := image.ParseTag(tags[0]); err != nil {
			return nil, target.Recipe.Locate(blame.At("name", err))
		}
	}
	img, err := a.withRunner(options, func(cfg build.Config) (*image.Image, error) { return target.Build(ctx, cfg) })
	if err != nil {
		return nil, err
	}
	for _, tag := range tags {
		if err := image.Tag(ctx, a.opened, img, tag); err != nil {
			return nil, err
		}
	}
	return img, nil
}

// withRunner calls work with complete settings, and a VM for steps that starts
// only if one has to run.
func (a *app) withRunner(options buildOptions, work func(build.Config) (*image.Image, error)) (*image.Image, error) {
	cfg, err := a.buildConfig(options.Config)
	if err != nil {
		return nil, err
	}
	machine := stepvm.Config{
		Store: cfg.Store, Memory: int64(options.memory), CPUs: options.cpus, Accel: defaultAccel(),
		AllowInternal: options.upstream.internal, Audit: warnOfRefusals(a.log), Logger: a.log,
	}
	if machine.Secrets, err = options.upstream.secrets(); err != nil {
		return nil, err
	}
	if machine.Gateway, err = options.upstream.options(); err != nil {
		return nil, err
	}
	runner := stepvm.New(machine)
	cfg.Runner = shownRunner{runner, a.stderr, a.level.Level() > slog.LevelInfo}
	img, err := work(cfg)
	if closeErr := runner.Close(); closeErr != nil {
		a.log.Warn("stopping the builder's VM: " + closeErr.Error())
	}
	return img, explainMirror(err)
}

func explainMirror(err error) error {
	if errors.Is(err, alpine.ErrUnreachable) {
		return fmt.Errorf("%w\nName another mirror with alpine.mirror in a recipe or with GONDOLIN_ALPINE_MIRROR, or use another image, such as --image debian-lite", err)
	}
	return err
}
