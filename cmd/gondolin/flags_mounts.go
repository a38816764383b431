package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/internal/bytesize"
	"github.com/gondolin/gondolin/runtime/vm"
)

func init() {
	registerFlags(stageFlags, func() flagGroup { return &mountFlags{} })
	forgetFlags("inherit-layers")
	rememberAs["mount-hostfs"] = func(value string) string {
		share, err := parseHostMount(value)
		if err != nil {
			return value
		}
		return share.Host + ":" + share.Guest + ":" + string(share.Mode)
	}
}

type mountFlags struct {
	host, memory          []string
	hide, shadow, protect []string
	inherit, workspace    string
}

func (*mountFlags) section() string { return sectionFiles }

func (f *mountFlags) define(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.host, "mount-hostfs", nil, "share a folder or file as `HOST:GUEST[:ro|:cow]`; with cow, changes wait for \"gondolin changes\" (repeatable)")
	flags.StringArrayVar(&f.memory, "mount-memfs", nil, "mount an empty folder in the host's memory at `GUEST[:SIZE]`, by default 1G (repeatable)")
	flags.StringArrayVar(&f.hide, "hide", nil, "make what `GLOB` matches in shared folders absent, as in .env (repeatable)")
	flags.StringArrayVar(&f.shadow, "shadow", nil, "give the guest its own of what `GLOB` matches, as in node_modules (repeatable)")
	flags.StringArrayVar(&f.protect, "protect", nil, "let what `GLOB` matches be read but not changed, as in .git/hooks (repeatable)")
	flags.StringVar(&f.inherit, "inherit-layers", "", "start from a copy of this sandbox's copy-on-write and shadow layers")
	flags.StringVar(&f.workspace, "share-workspace", "", "share this folder at its own path")
	flags.Lookup("inherit-layers").Hidden, flags.Lookup("share-workspace").Hidden = true, true
}

func (f *mountFlags) configure(_ context.Context, app *app, l *launch) error {
	for _, value := range f.host {
		share, err := parseHostMount(value)
		if err != nil {
			return usageErrorf("--mount-hostfs %s: %v", value, err)
		}
		l.config.Shares = append(l.config.Shares, share)
	}
	for _, value := range f.memory {
		share, err := parseMemoryMount(value)
		if err != nil {
			return usageErrorf("--mount-memfs %s: %v", value, err)
		}
		l.config.Shares = append(l.config.Shares, share)
	}
	if f.workspace != "" {
		l.config.Shares = withWorkspace(l.config.Shares, f.workspace)
	}
	var shared, reviewable bool
	for i := range l.config.Shares {
		if share := &l.config.Shares[i]; share.Host != "" {
			share.Hide = slices.Concat(share.Hide, f.hide)
			share.Shadow = slices.Concat(share.Shadow, f.shadow)
			share.Protect = slices.Concat(share.Protect, f.protect)
			share.Inherit, share.KeepShadow = f.inherit, l.flags.succeeded
			shared, reviewable = true, reviewable || share.Mode == vm.ShareCopyOnWrite
		}
	}
	if !shared && len(f.hide)+len(f.shadow)+len(f.protect) > 0 {
		return usageErrorf("--hide, --shadow and --protect apply to shared folders; add a --mount-hostfs")
	}
	if reviewable && !l.flags.succeeded {
		l.onStart = append(l.onStart, func(_ context.Context, sandbox *vm.Sandbox) error {
			l.onExit = append(l.onExit, func() { mentionChanges(app, cmp.Or(sandbox.Name(), sandbox.ID())) })
			return nil
		})
	}
	return nil
}

// modeLike is an ending that was more likely meant as a mode than as part of a name.
var modeLike = regexp.MustCompile(`(?i):(r[owx]|cow|read-?(only|write)|z|cached|delegated|overlay)?(,[a-z,]*)?$`)

func parseHostMount(value string) (vm.Share, error) {
	share := vm.Share{Mode: vm.ShareReadWrite}
	if ending := modeLike.FindString(value); ending != "" {
		share.Mode, value = vm.ShareMode(strings.ToLower(ending[1:])), strings.TrimSuffix(value, ending)
		if !slices.Contains([]vm.ShareMode{vm.ShareReadWrite, vm.ShareReadOnly, vm.ShareCopyOnWrite}, share.Mode) {
			return share, fmt.Errorf("unknown mode %q; use ro, cow or rw, and end with :rw where the guest path itself ends so", ending[1:])
		}
	}
	// Either path may hold colons, so the split is where the host has something.
	missing := errors.New("want HOST:GUEST with an absolute path in the guest, as in .:/workspace")
	for i := len(value) - 2; i > 0; i-- {
		if value[i:i+2] != ":/" {
			continue
		}
		host := hostPath(value[:i])
		if _, err := os.Stat(host); err != nil {
			missing = fmt.Errorf("%s: %w", host, errors.Unwrap(err))
		} else if share.Host != "" {
			return share, fmt.Errorf("both %s and %s exist; make a link without a colon to the one you mean", host, share.Host)
		} else {
			share.Host, share.Guest = host, path.Clean(value[i+1:])
		}
	}
	if share.Host == "" {
		return share, missing
	}
	return share, nil
}

var sizeLike = regexp.MustCompile(`:[0-9][^:/]*$`)

func parseMemoryMount(value string) (share vm.Share, err error) {
	ending := sizeLike.FindString(value)
	if share.Guest = strings.TrimSuffix(value, ending); !path.IsAbs(share.Guest) {
		return share, errors.New("want an absolute path in the guest, as in /scratch or /scratch:256M")
	}
	if ending != "" {
		if share.Size, err = bytesize.Parse(ending[1:]); err == nil && share.Size < bytesize.MiB {
			err = errors.New("the size must be at least 1M")
		}
	}
	return share, err
}
