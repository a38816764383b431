package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/build"
	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/recipes"
)

// image returns the image that an --image flag names: a recipe's file, which
// is built; a tag, an ID or a folder; a stock recipe, which is built on first
// use; or a registry reference, which is pulled on first use. An empty ref is
// the default image, and an empty arch prefers the host's.
func (a *app) image(ctx context.Context, ref string, arch image.Arch) (*image.Image, error) {
	if ref = cmp.Or(ref, os.Getenv("GONDOLIN_GUEST_DIR"), os.Getenv("GONDOLIN_DEFAULT_IMAGE")); ref == "" {
		ref, arch = recipes.DefaultStock, cmp.Or(arch, image.HostArch())
	}
	store, err := a.store()
	if err != nil {
		return nil, err
	}
	options := buildOptions{Config: build.Config{Arch: arch}}
	if isRecipeFile(ref) {
		target, err := build.Find(store, ref)
		if err != nil {
			return nil, err
		}
		return a.build(ctx, target, options)
	}

	img, err := a.storedImage(ctx, ref, arch)
	if _, incomplete := errors.AsType[*image.IncompleteError](err); !incomplete && !errors.Is(err, image.ErrNotFound) {
		return img, err
	}
	if name, stock := stockName(ref); stock {
		target, err := build.Stock(store, name)
		if err != nil {
			return nil, err
		}
		a.log.Info("building the image " + name + " for its first use")
		return a.build(ctx, target, options)
	}
	return a.pullMissing(ctx, ref, arch, err)
}

func stockName(ref string) (name string, stock bool) {
	name = strings.TrimSuffix(ref, ":latest")
	return name, slices.Contains(recipes.StockNames(), name)
}

// isRecipeFile keeps a file that only happens to have the name of a tag or of a
// registry's image, such as a program called node, from being taken for a recipe.
func isRecipeFile(ref string) bool {
	info, err := os.Stat(ref)
	named := slices.Contains([]string{".yaml", ".yml", ".json", ".jsonc"}, strings.ToLower(filepath.Ext(ref)))
	isPath := filepath.IsAbs(ref) || strings.HasPrefix(ref, "./") || strings.HasPrefix(ref, "../")
	return err == nil && !info.IsDir() && (named || isPath)
}
