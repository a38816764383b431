package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/sandboxes"
	"github.com/gondolin/gondolin/runtime/vm"
)

// enterWorkspace names and mounts the sandbox of the current workspace, and returns
// the directory for a command.
func (f *sandboxFlags) enterWorkspace(ctx context.Context, app *app, chosen string) (dir string, err error) {
	if dir, err = realFolder("."); err != nil {
		return "", err
	}
	settings := f.given.without(processFlagNames...).storable()
	nameOf := func(workspace string) string {
		key := cache.NewKey("shell", workspace, settings, f.process.user, f.source.image, f.source.resume, os.Getenv("GONDOLIN_DEFAULT_IMAGE"))
		return fmt.Sprintf("shell-%.30s-%.10s", regexp.MustCompile(`[^A-Za-z0-9_.-]`).ReplaceAllString(filepath.Base(workspace), "_"), key.Inputs.Hex())
	}

	workspace := cmp.Or(chosen, os.Getenv("GONDOLIN_WORKSPACE"))
	if workspace != "" {
		workspace, err = realFolder(workspace)
	} else {
		workspace, err = findWorkspace(ctx, app, dir, nameOf)
	}
	if err != nil {
		return "", err
	}
	if !contains(workspace, dir) {
		dir = workspace
	}
	return dir, errors.Join(f.setDefault("name", nameOf(workspace)), f.set.Set("share-workspace", workspace))
}

func contains(folder, path string) bool {
	relative, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(relative)
}

// workspaceFlags share a folder at its own path.
type workspaceFlags struct{ path string }

func (f *workspaceFlags) define(flags *pflag.FlagSet) {
	flags.StringVar(&f.path, "share-workspace", "", "share this folder at its own path")
	flags.Lookup("share-workspace").Hidden = true
}

// configure repeats, at their own paths, the policy's mounts that overlap the
// workspace, so that it is no way around what they hide or protect.
func (f *workspaceFlags) configure(_ context.Context, _ *app, l *launch) error {
	if f.path == "" {
		return nil
	}
	covered := false
	for _, share := range l.config.Shares {
		host, err := realFolder(share.Host)
		if share.Host == "" || err != nil || !contains(host, f.path) && !contains(f.path, host) {
			continue
		}
		covered = covered || contains(host, f.path)
		if share.Guest != host {
			share.Guest = host
			l.config.Shares = append(l.config.Shares, share)
		}
	}
	if !covered {
		l.config.Shares = append(l.config.Shares, vm.Share{Host: f.path, Guest: f.path})
	}
	return nil
}

func realFolder(path string) (string, error) { return filepath.EvalSymlinks(absolutePath(path)) }

// findWorkspace returns the nearest folder around dir whose sandbox is running,
// else the git repository around it, else dir. It never climbs to the user's
// home, which holds their credentials.
func findWorkspace(ctx context.Context, app *app, dir string, nameOf func(string) string) (string, error) {
	home, _ := os.UserHomeDir()
	home, _ = filepath.EvalSymlinks(home)
	var folders []string
	for folder := dir; !contains(folder, home) && folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		folders = append(folders, folder)
	}
	if len(folders) == 0 {
		return "", fmt.Errorf("%s holds your whole home folder, so it is not shared unasked; change to a project's folder, or set GONDOLIN_WORKSPACE", dir)
	}
	registry, err := app.sandboxes()
	if err != nil {
		return "", err
	}
	entries, err := registry.List(ctx)
	for _, folder := range folders {
		name := nameOf(folder)
		if slices.ContainsFunc(entries, func(entry sandboxes.Entry) bool { return entry.Name == name && entry.State != sandboxes.Stopped }) {
			return folder, nil
		}
	}
	for _, folder := range folders {
		if _, err := os.Lstat(filepath.Join(folder, ".git")); err == nil {
			return folder, nil
		}
	}
	return dir, err
}
