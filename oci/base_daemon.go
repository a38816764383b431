package oci

import (
	"context"
	"fmt"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	docker "github.com/moby/moby/client"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/oci/internal/layout"
	"github.com/gondolin/gondolin/recipes"
)

// daemonOrigin is an image of a Docker daemon, or of Podman's stand-in for one.
type daemonOrigin struct {
	cfg Config
	ref string
}

func (o daemonOrigin) resolve(ctx context.Context, platform v1.Platform) (recipes.LockedBase, error) {
	files, err := o.save(ctx)
	if err != nil {
		return recipes.LockedBase{}, err
	}
	return lockDockerArchive(files, "", platform)
}

func (o daemonOrigin) fetch(ctx context.Context, _ recipes.LockedBase, layers []recipes.LockedLayer) error {
	files, err := o.save(ctx)
	if err != nil {
		return err
	}
	return fetchDockerLayers(ctx, o.cfg, files, layers)
}

// save returns the image as an archive, which the daemon writes once for each ID.
func (o daemonOrigin) save(ctx context.Context) (*layout.Layout, error) {
	options := []docker.Opt{docker.FromEnv}
	if host := o.cfg.Registries.DockerHost; host != "" {
		options = append(options, docker.WithHost(host))
	}
	daemon, err := docker.New(options...)
	if err != nil {
		return nil, fmt.Errorf("%w; check DOCKER_HOST", err)
	}
	defer daemon.Close()
	found, err := daemon.ImageInspect(ctx, o.ref)
	if docker.IsErrConnectionFailed(err) {
		return nil, fmt.Errorf("%w; start Docker, or set DOCKER_HOST", err)
	} else if err != nil {
		return nil, fmt.Errorf("%w; `docker image ls` lists the daemon's images", err)
	}
	blobs, err := o.cfg.Store.Do(ctx, cache.NewKey("local/docker-save/1", found.ID), func() ([]cache.Blob, error) {
		archive, err := daemon.ImageSave(ctx, []string{found.ID})
		if err != nil {
			return nil, err
		}
		defer archive.Close()
		reported := o.cfg.Progress.Reader(o.ref, 0, archive)
		defer reported.Close()
		blob, err := o.cfg.Store.Put(ctx, reported)
		if err == nil {
			_, err = layout.Archive(blob.Path) // never remember a cut one
		}
		return []cache.Blob{blob}, err
	})
	if err != nil {
		return nil, err
	}
	return layout.Archive(blobs[0].Path)
}
