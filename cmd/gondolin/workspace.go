package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/policyfile"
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
	stemOf := func(workspace string) string {
		key := cache.NewKey("shell", workspace, settings, f.process.user, f.source.image, f.source.resume, os.Getenv("GONDOLIN_DEFAULT_IMAGE"))
		return fmt.Sprintf("shell-%.30s-%.10s", regexp.MustCompile(`[^A-Za-z0-9_.-]`).ReplaceAllString(filepath.Base(workspace), "_"), key.Inputs.Hex())
	}
	registry, err := app.sandboxes()
	if err != nil {
		return "", err
	}
	entries, err := registry.List(ctx)
	if err != nil {
		return "", err
	}
	runningIn := func(workspace string) string {
		stem := stemOf(workspace)
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name, stem) && entry.State != sandboxes.Stopped {
				return entry.Name
			}
		}
		return ""
	}

	workspace := cmp.Or(chosen, os.Getenv("GONDOLIN_WORKSPACE"))
	if workspace != "" {
		workspace, err = realFolder(workspace)
	} else {
		workspace, err = findWorkspace(dir, runningIn)
	}
	if err != nil {
		return "", err
	}
	if !contains(workspace, dir) {
		dir = workspace
	}
	name := stemOf(workspace)
	if f.policy.path != "" {
		switch p, err := policyfile.Load(f.policy.path); {
		case err != nil:
			if name = runningIn(workspace); name == "" {
				return "", err
			}
			app.log.Warn("the policy is broken, so its old rules stay; see why with: gondolin policy check " + f.policy.path)
		case p.Image != "" && f.source.image == "":
			// A disk keeps its image for good, so another image needs another sandbox.
			name += fmt.Sprintf("-%.6s", cache.NewKey("shell", p.Image).Inputs.Hex())
		}
	}
	return dir, errors.Join(f.setDefault("name", name), f.set.Set("share-workspace", workspace))
}

func contains(folder, name string) bool {
	relative, err := filepath.Rel(folder, name)
	return err == nil && filepath.IsLocal(relative)
}

// withWorkspace shares a folder at its own path. It repeats, at their own paths,
// the shares that overlap it, so that it is no way around their modes and globs.
func withWorkspace(shares []vm.Share, workspace string) []vm.Share {
	all, covered := slices.Clone(shares), false
	for _, share := range shares {
		host, err := realFolder(share.Host)
		if share.Host == "" || err != nil || !contains(host, workspace) && !contains(workspace, host) {
			continue
		}
		covered = covered || contains(host, workspace)
		if !slices.ContainsFunc(all, func(other vm.Share) bool { return path.Clean(other.Guest) == host }) {
			share.Guest = host
			all = append(all, share)
		}
	}
	if !covered {
		all = append(all, vm.Share{Host: workspace, Guest: workspace})
	}
	return all
}

func realFolder(name string) (string, error) { return filepath.EvalSymlinks(absolutePath(name)) }

// findWorkspace returns the nearest folder around dir whose sandbox is running,
// else the git repository around it, else dir. It never climbs to the user's
// home, which holds their credentials.
func findWorkspace(dir string, runningIn func(string) string) (string, error) {
	home, _ := os.UserHomeDir()
	home, _ = filepath.EvalSymlinks(home)
	var folders []string
	for folder := dir; !contains(folder, home) && folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		folders = append(folders, folder)
	}
	if len(folders) == 0 {
		return "", fmt.Errorf("%s holds your whole home folder, so it is not shared unasked; change to a project's folder, or set GONDOLIN_WORKSPACE", dir)
	}
	for _, folder := range folders {
		if runningIn(folder) != "" {
			return folder, nil
		}
	}
	for _, folder := range folders {
		if _, err := os.Lstat(filepath.Join(folder, ".git")); err == nil {
			return folder, nil
		}
	}
	return dir, nil
}
