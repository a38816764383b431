// Package imagediff compares two images: their settings, packages and files.
package imagediff

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/build/fstree"
	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/bytesize"
	"github.com/gondolin/gondolin/internal/rootdisk"
)

// Kind says what happened to something between the first image and the second.
type Kind string

// The kinds of change.
const (
	Added   Kind = "added"
	Removed Kind = "removed"
	Changed Kind = "changed"
)

func kindOf(before, after bool) Kind {
	switch {
	case !before:
		return Added
	case !after:
		return Removed
	}
	return Changed
}

// Report lists the differences between two images.
type Report struct {
	From cache.Digest `json:"from"`
	To   cache.Digest `json:"to"`
	// Settings are the manifest's fields. The root disk is among them only if
	// its files do not explain why it differs.
	Settings []Value `json:"settings"`
	// Packages are apk's and dpkg's, with their versions.
	Packages []Value `json:"packages"`
	Files    []File  `json:"files"`
	// OnlyTimes counts the files left out because only their time differs.
	OnlyTimes int `json:"onlyTimes"`
}

// Value is a named value that differs.
type Value struct {
	Name   string `json:"name"`
	Change Kind   `json:"change"`
	From   string `json:"from,omitempty"`
	To     string `json:"to,omitempty"`
}

// File is a path that differs.
type File struct {
	Path    string          `json:"path"`
	Change  Kind            `json:"change"`
	Aspects []fstree.Aspect `json:"aspects,omitempty"`
}

// Compare reads both root disks. Builds with different epochs differ in nearly
// every time, so files that differ in nothing else are listed only if times is set.
func Compare(ctx context.Context, from, to *image.Image, times bool) (*Report, error) {
	report := &Report{
		From: from.ID, To: to.ID, Packages: []Value{}, Files: []File{},
		Settings: compareValues(settings(from.Manifest), settings(to.Manifest)),
	}
	before, after := from.Manifest.Rootfs.Digest, to.Manifest.Rootfs.Digest
	if before == after {
		return report, nil
	}
	var trees [2]*fstree.Tree
	var packages [2]map[string]string
	for i, img := range [...]*image.Image{from, to} {
		disk, err := rootdisk.Open(img)
		if err != nil {
			return nil, err
		}
		defer disk.Close()
		if trees[i], err = disk.Tree(ctx); err != nil {
			return nil, err
		}
		if packages[i], err = installed(trees[i]); err != nil {
			return nil, fmt.Errorf("list the packages of image %s: %w", image.ShortID(img.ID), err)
		}
	}
	changes, err := fstree.Diff(ctx, trees[0], trees[1])
	if err != nil {
		return nil, err
	}
	report.Packages = compareValues(packages[0], packages[1])
	for _, c := range changes {
		if !times && slices.Equal(c.Aspects, []fstree.Aspect{fstree.AspectTime}) {
			report.OnlyTimes++
		} else {
			report.Files = append(report.Files, File{c.Path, kindOf(c.Old != nil, c.New != nil), c.Aspects})
		}
	}
	if len(changes) == 0 {
		report.Settings = append(report.Settings, Value{"rootfs", Changed, before.String(), after.String()})
	}
	return report, nil
}

func settings(m image.Manifest) map[string]string {
	values := map[string]string{}
	for name, value := range map[string]string{
		"arch": string(m.Arch), "kernel": m.Kernel.Digest.String(), "initramfs": m.Initramfs.Digest.String(),
		"cmdline": m.Cmdline, "user": m.User, "workdir": m.Workdir,
		"disk.size": bytesize.Size(m.Disk.Size).String(), "disk.mode": string(m.Disk.Mode),
	} {
		if value != "" {
			values[name] = value
		}
	}
	for _, variable := range m.Env {
		name, value, _ := strings.Cut(variable, "=")
		values["env."+name] = value
	}
	for i, command := range m.Boot {
		values[fmt.Sprintf("boot[%d]", i)] = command
	}
	return values
}

func compareValues(from, to map[string]string) []Value {
	values := []Value{}
	for name, before := range from {
		if after, kept := to[name]; !kept || after != before {
			values = append(values, Value{name, kindOf(true, kept), before, after})
		}
	}
	for name, after := range to {
		if _, had := from[name]; !had {
			values = append(values, Value{Name: name, Change: Added, To: after})
		}
	}
	slices.SortFunc(values, func(a, b Value) int { return cmp.Compare(a.Name, b.Name) })
	return values
}
