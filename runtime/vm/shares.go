package vm

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/internal/bytesize"
	"github.com/gondolin/gondolin/runtime/vfs"
)

const (
	defaultMemoryShare = bytesize.GiB
	// shareMarker need not exist. To protect it keeps links off the way to it.
	shareMarker = ".gondolin-share"
)

// Share is a mount that the sandbox sets up itself, from the providers of package
// vfs. Its copy-on-write and shadow layers are kept in the sandbox's folder: they
// outlast a stop, and [Review] finds them.
type Share struct {
	// Host is a folder or a file. Without one the share is an empty folder in
	// the host's memory, of at most Size bytes (by default 1 GiB).
	Host string
	Size int64
	// Guest is an absolute path.
	Guest string
	Mode  ShareMode
	// These hold patterns for [vfs.Hide], [vfs.Shadow] and [vfs.Protect]. One may
	// also be a full path, of the guest or of the host.
	Hide, Shadow, Protect []string
	// Inherit names a sandbox whose layers for the same share are copied, where
	// this one has none yet.
	Inherit string
	// KeepShadow lets the shadow layer outlast a sandbox without a name, for
	// another to inherit. [Review] or [Remove] then ends it.
	KeepShadow bool
}

// ShareMode says where the guest's changes to a share go.
type ShareMode string

// The modes. The zero value is ShareReadWrite.
const (
	ShareReadWrite   ShareMode = "rw"
	ShareReadOnly    ShareMode = "ro"
	ShareCopyOnWrite ShareMode = "cow"
)

// ProtectFile keeps the guest from changing a file of the host through this
// share. It does nothing where the file lies outside.
func (s *Share) ProtectFile(file string) {
	for _, name := range s.namesOf(file) {
		if name != "." {
			s.Protect = append(slices.Clip(s.Protect), vfs.Literal(name))
		} else if s.Mode != ShareCopyOnWrite {
			s.Mode = ShareReadOnly
		}
	}
}

// HideFile keeps the guest from seeing a file or folder of the host through this
// share. It does nothing where that lies outside, and fails where it is all that
// is shared.
func (s *Share) HideFile(file string) error {
	for _, name := range s.namesOf(file) {
		if name == "." {
			return fmt.Errorf("%s must stay out of the guest's sight, so it cannot be shared", s.Host)
		}
		s.Hide = append(slices.Clip(s.Hide), vfs.Literal(name))
	}
	return nil
}

// namesOf returns the names in the share that the host passes through to reach
// file, with any number of its leading elements resolved.
func (s *Share) namesOf(file string) (names []string) {
	root, rootErr := realPath(s.Host)
	file, err := filepath.Abs(file)
	if s.Host == "" || rootErr != nil || err != nil {
		return nil
	}
	for start, rest := file, ""; ; start, rest = filepath.Dir(start), filepath.Join(filepath.Base(start), rest) {
		if real, err := realPath(start); err == nil {
			if name, err := filepath.Rel(root, filepath.Join(real, rest)); err == nil && filepath.IsLocal(name) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		if start == filepath.Dir(start) {
			return names
		}
	}
}

func realPath(name string) (string, error) {
	absolute, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

// among returns the share with the patterns that it has, given all the sandbox's shares.
func (s Share) among(all []Share) Share {
	if s.Host == "" {
		return s
	}
	root, _ := realPath(s.Host) // Opening it reports a failure.
	typed, _ := filepath.Abs(s.Host)
	roots := []string{root, typed}
	for _, other := range all {
		if real, _ := realPath(other.Host); other.Host != "" && real == root {
			roots = append(roots, path.Clean(other.Guest))
		}
	}
	s.Hide, s.Shadow, s.Protect = relativeTo(roots, s.Hide), relativeTo(roots, s.Shadow), relativeTo(roots, s.Protect)

	// A guest that made another share's path a link would choose what the next start shares.
	for _, other := range all {
		if other.Host == "" || s.Mode == ShareReadOnly {
			continue
		}
		for _, name := range s.namesOf(other.Host) {
			if name != "." {
				s.Protect = append(s.Protect, vfs.Literal(name+"/"+shareMarker))
			}
		}
	}
	return s
}

// relativeTo also reads a pattern as a full path, which would otherwise match
// nothing and guard nothing.
func relativeTo(roots, patterns []string) []string {
	all := slices.Clone(patterns)
	for _, pattern := range patterns {
		for _, root := range roots {
			if rest, inside := strings.CutPrefix(pattern, root+"/"); inside && rest != "" && !slices.Contains(all, "/"+rest) {
				all = append(all, "/"+rest)
			}
		}
	}
	return all
}

func (h *host) openShare(ctx context.Context, share Share) (provider vfs.Provider, err error) {
	share = share.among(h.config.Shares)
	switch {
	case !slices.Contains([]ShareMode{"", ShareReadWrite, ShareReadOnly, ShareCopyOnWrite}, share.Mode):
		return nil, fmt.Errorf("the share at %s has the unknown mode %q; use rw, ro or cow", share.Guest, share.Mode)
	case share.Host == "" && (share.Mode == ShareCopyOnWrite || len(share.Shadow) > 0 || share.Size < 0):
		return nil, fmt.Errorf("the share at %s is in memory, so it takes a size, and neither copy-on-write nor a shadow", share.Guest)
	case share.Host == "":
		provider = vfs.Memory(cmp.Or(share.Size, defaultMemoryShare))
	default:
		files, err := vfs.Host(share.Host)
		if err != nil {
			return nil, err
		}
		h.onStop(files.Close)
		provider = files
	}
	// Whoever can write gondolin's own files decides what later sandboxes may do.
	if err := share.HideFile(h.store.Dir()); err != nil {
		return nil, err
	}

	var layers *shareLayers
	if share.Mode == ShareCopyOnWrite || len(share.Shadow) > 0 {
		if layers, err = h.keepLayers(ctx, share); err != nil {
			return nil, err
		}
	}
	switch share.Mode {
	case ShareReadOnly:
		provider = vfs.ReadOnly(provider)
	case ShareCopyOnWrite:
		if layers.overlay, err = vfs.CopyOnWrite(provider, filepath.Join(layers.dir, overlayDir)); err != nil {
			return nil, err
		}
		provider = layers.overlay
	}
	if provider, err = vfs.Protect(provider, share.Protect...); err == nil {
		provider, err = vfs.Hide(provider, share.Hide...)
	}
	if err == nil && len(share.Shadow) > 0 {
		if layers.scratch, err = vfs.Scratch(filepath.Join(layers.dir, scratchDir)); err == nil {
			provider, err = vfs.Shadow(provider, layers.scratch, share.Shadow...)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the share at %s: %w", path.Clean(share.Guest), err)
	}
	return provider, nil
}
