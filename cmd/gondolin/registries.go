package main

import (
	"os"

	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/oci"
)

// ociConfig reaches registries as the user's Docker and Podman do.
func (a *app) ociConfig(arch image.Arch) (oci.Config, error) {
	store, err := a.store()
	return oci.Config{Store: store, Arch: arch, Registries: oci.HostRegistries(os.Getenv), Progress: a.progress, Logger: a.log}, err
}
