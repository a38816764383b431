package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	if ref == "" {
		ref, variable := defaultImage()
		if variable == "" {
			return a.image(ctx, ref, cmp.Or(arch, image.HostArch()))
		}
		img, err := a.image(ctx, ref, arch)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", variable, err)
		}
		return img, nil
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
	return a.pullMissing(ctx, ref, arch, explainNoImage(ref, err))
}

// defaultImage also names the variable that chose the image, if one did.
func defaultImage() (ref, variable string) {
	for _, variable := range []string{"GONDOLIN_GUEST_DIR", "GONDOLIN_DEFAULT_IMAGE"} {
		if ref := os.Getenv(variable); ref != "" {
			return ref, variable
		}
	}
	return recipes.DefaultStock, ""
}

// explainNoImage says what else a ref that is not in the store looks like.
func explainNoImage(ref string, err error) error {
	switch {
	case !errors.Is(err, image.ErrNotFound):
		return err
	case hasRecipeExtension(ref):
		return fmt.Errorf("%w: there is no recipe at %s", image.ErrNotFound, absolutePath(ref))
	case isArchive(ref):
		return fmt.Errorf("%w: %s is an archive; add one of `gondolin image export` with `gondolin image import`, and name any other under from: in a recipe", image.ErrNotFound, ref)
	case strings.Contains(ref, ":") && !strings.HasPrefix(ref, "sha256:"):
		return fmt.Errorf("%w\nTo run a container image, build a recipe with: from: %s", err, ref)
	}
	return err
}

func isArchive(ref string) bool {
	info, err := os.Stat(ref)
	return err == nil && !info.IsDir() && (strings.Contains(filepath.Base(ref), ".tar") || filepath.Ext(ref) == ".tgz")
}

func hasRecipeExtension(ref string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json", ".jsonc"}, strings.ToLower(filepath.Ext(ref)))
}

func stockName(ref string) (name string, stock bool) {
	name = strings.TrimSuffix(ref, ":latest")
	return name, slices.Contains(recipes.StockNames(), name)
}

// isRecipeFile keeps a file that only happens to have the name of a tag or of a
// registry's image, such as a program called node, from being taken for a recipe.
func isRecipeFile(ref string) bool {
	info, err := os.Stat(ref)
	isPath := filepath.IsAbs(ref) || strings.HasPrefix(ref, "./") || strings.HasPrefix(ref, "../")
	return err == nil && !info.IsDir() && (hasRecipeExtension(ref) || isPath && !isArchive(ref))
}
