package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/internal/guest/wire"
	"github.com/gondolin/gondolin/runtime/policy"
)

// confinedUser is who a confined sandbox runs as, where it would otherwise be root.
const confinedUser = "sandbox"

// Confinement is a second wall, which the guest's kernel enforces. Commands run
// as an unprivileged user ("sandbox", unless the config or the image names
// another), gain nothing from setuid programs, and cannot trace, mount or make
// namespaces.
type Confinement struct {
	// ReadOnly and ReadWrite list absolute paths. If either is set, all else is
	// closed but the sandbox's mounts and the basic devices.
	ReadOnly, ReadWrite []string
	// Workdir adds the working directory to ReadWrite, unless it is the root.
	Workdir bool
	// BestEffort makes a kernel without Landlock a warning instead of an error.
	BestEffort bool
}

func (c *Confinement) validate() error {
	if c == nil {
		return nil
	}
	for _, name := range slices.Concat(c.ReadOnly, c.ReadWrite) {
		if !path.IsAbs(name) {
			return fmt.Errorf("the confinement's path %q must be absolute", name)
		}
	}
	return nil
}

func (h *host) user() string {
	imageUser := h.source.image.Manifest.User
	if h.config.Confinement != nil && isRoot(imageUser) {
		imageUser = confinedUser
	}
	return cmp.Or(h.config.User, imageUser)
}

func isRoot(user string) bool {
	name, _, _ := strings.Cut(user, ":")
	return name == "root" || strings.Trim(name, "0") == ""
}

func (h *host) makeUser(ctx context.Context) error {
	user := h.user()
	if isRoot(user) {
		return nil
	}
	made, err := wire.MakeUser.Call(ctx, h.guest, user)
	if made && err == nil && h.config.Confinement == nil {
		h.log.Info("the image has no user " + user + ", so one was made")
	}
	return err
}

// confine also lifts what a guest resumed from memory had under its last host.
func (h *host) confine(ctx context.Context, rules policy.Network) error {
	c := h.config.Confinement
	// A command that could become root could pose as any program.
	if c == nil && namesPrograms(rules) {
		c = &Confinement{}
	}
	if c == nil && h.source.memory == nil {
		return nil
	}
	var request *wire.Confinement
	if c != nil {
		request = &wire.Confinement{
			Paths:     len(c.ReadOnly)+len(c.ReadWrite) > 0,
			ReadWrite: slices.AppendSeq(slices.Clone(c.ReadWrite), maps.Keys(h.config.Mounts)),
		}
		for _, name := range c.ReadOnly {
			request.ReadOnly = append(request.ReadOnly, path.Clean(name))
		}
		if dir := path.Clean("/" + cmp.Or(h.config.Dir, h.source.image.Manifest.Workdir)); c.Workdir && dir != "/" {
			request.ReadWrite = append(request.ReadWrite, dir)
		}
	}
	enforced, err := wire.Confine.Call(ctx, h.guest, request)
	if err != nil || enforced || request == nil || !request.Paths {
		return err
	}
	const lack = "the image's kernel has no Landlock, so the lists of paths "
	if !c.BestEffort {
		return errors.New(lack + "cannot be enforced; build the image with `kernel: debian`, or accept that with best-effort")
	}
	h.log.Warn(lack + "are not enforced")
	return nil
}
