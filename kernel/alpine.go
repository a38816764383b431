package kernel

import (
	"context"
	"errors"

	"github.com/gondolin/gondolin/build/fstree"
	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/recipes"
)

var errNoAlpine = errors.New("kernels from Alpine are not supported yet; use `kernel: debian`")

type alpineOrigin struct {
	Config
	name string
}

func (alpineOrigin) resolve(context.Context) (recipes.LockedKernel, error) {
	return recipes.LockedKernel{}, errNoAlpine
}

func (alpineOrigin) unpack(context.Context, recipes.LockedKernel, *fstree.Tree) error {
	return errNoAlpine
}

func unpackAPK(context.Context, *cache.Store, cache.Blob, *fstree.Tree) error { return errNoAlpine }
