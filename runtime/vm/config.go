package vm

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strings"

	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/bytesize"
	"github.com/gondolin/gondolin/runtime/audit"
	"github.com/gondolin/gondolin/runtime/network"
	"github.com/gondolin/gondolin/runtime/policy"
	"github.com/gondolin/gondolin/runtime/vfs"
)

const (
	defaultMemory = bytesize.GiB
	defaultCPUs   = 2
	minMemory     = 128 * bytesize.MiB
	maxMemory     = bytesize.TiB
	maxCPUs       = 128
)

// Config describes a sandbox. It needs an Image, a snapshot to Resume, or the
// Name of a stopped sandbox; the rest may be zero.
type Config struct {
	// Home holds the store and the sandboxes. The default is [cache.DefaultDir].
	Home string
	// Name makes the sandbox keep its disk when it stops or crashes. Starting
	// that name again goes on with the same disk and image.
	Name string

	// Image is a tag, an image ID or a folder that a build wrote. With Resume it
	// says where the snapshot's assets are.
	Image string
	// Arch chooses where a tag holds both architectures. The default is the host's.
	Arch image.Arch
	// Resume is a snapshot's name, ID or file.
	Resume string
	// ResumeOptions loosen what resuming insists on.
	ResumeOptions ResumeOptions
	// Cold boots the kernel instead of restoring a saved boot.
	Cold bool

	// Memory is in bytes. The default is 1 GiB.
	Memory int64
	// CPUs is 2 by default.
	CPUs  int
	Accel Accel
	// CPUModel is a value for QEMU's -cpu, in place of the default.
	CPUModel string
	// RootSize, in bytes, grows the root file system beyond the image's size.
	RootSize int64
	// RootMode overrides the image's.
	RootMode image.DiskMode

	// Env holds NAME=VALUE pairs that are added to the image's environment.
	Env []string
	// User and Dir are for commands and files that name none, in place of the
	// image's. Either is made if the image lacks it.
	User, Dir string
	// Confinement, if set, restricts every command that does not ask to be root.
	Confinement *Confinement
	// Limits apply to each command, unless it changes them.
	Limits Limits

	// Network is what the guest may reach: nothing, until it is told.
	Network policy.Network
	// Gateway says how the host carries what Network allows.
	Gateway network.Options
	// NoNetwork leaves the guest without a link, so that connections fail where
	// they would otherwise be refused with a 403.
	NoNetwork bool
	// Mounts maps absolute paths in the guest to what is to be seen there.
	Mounts map[string]vfs.Provider
	// Shares are mounts of host folders, files and memory whose layers the sandbox keeps.
	Shares []Share

	// Audit receives each decision on the network and on mounts.
	Audit audit.Sink
	// Logger receives warnings, such as that the guest is being emulated.
	Logger *slog.Logger
}

// ResumeOptions loosen what resuming a snapshot insists on.
type ResumeOptions struct {
	// UpgradeBoot takes the kernel and initramfs from Config.Image, over the
	// root disk that the snapshot pins. It cannot resume memory.
	UpgradeBoot bool
	// DiskOnly boots afresh from the disk of a snapshot that also holds memory.
	DiskOnly bool
	// TrustMemory lets QEMU parse memory that was saved under another home.
	// Whoever made such a file could attack the host with it.
	TrustMemory bool
}

// Accel is how the guest's instructions are run.
type Accel string

// The accelerators. Auto, like the zero value, takes the host's own where that
// works, and otherwise emulates and logs a warning.
const (
	Auto Accel = "auto"
	KVM  Accel = "kvm"
	HVF  Accel = "hvf"
	TCG  Accel = "tcg"
)

// Validate reports every setting that no sandbox could have. [Start] calls it.
func (c Config) Validate() error {
	faults := []error{c.Limits.validate(), validateEnv(c.Env), c.Confinement.validate(), c.validateNetwork(c.Network), c.Gateway.Validate()}
	fault := func(format string, args ...any) { faults = append(faults, fmt.Errorf(format, args...)) }
	if c.Memory != 0 && (c.Memory < minMemory || c.Memory > maxMemory) {
		fault("memory of %s is out of range: give 128 MiB to 1 TiB, with a unit, as in 512M or 2G", bytesize.Format(c.Memory))
	}
	if c.CPUs < 0 || c.CPUs > maxCPUs {
		fault("%d processors is out of range: give 1 to %d", c.CPUs, maxCPUs)
	}
	if c.RootSize < 0 {
		fault("the root's size cannot be negative")
	}
	switch c.Accel {
	case "", Auto, KVM, HVF, TCG:
	default:
		fault("unknown accelerator %q; use auto, kvm, hvf or tcg", c.Accel)
	}
	switch c.RootMode {
	case "", image.DiskCOW, image.DiskMemory, image.DiskReadOnly:
	default:
		fault("unknown root mode %q; use cow, memory or readonly", c.RootMode)
	}
	if c.Dir != "" && !path.IsAbs(c.Dir) {
		fault("the working directory %q must be an absolute path in the guest", c.Dir)
	}
	if c.Resume == "" && c.ResumeOptions != (ResumeOptions{}) {
		fault("--upgrade-boot, --disk-only and --trust-memory need a snapshot to --resume")
	}
	return errors.Join(faults...)
}

func validateEnv(env []string) error {
	for _, variable := range env {
		// The value may be a secret, so the message leaves it out.
		if name, _, found := strings.Cut(variable, "="); !found || name == "" || strings.Contains(variable, "\x00") {
			return fmt.Errorf("the environment variable %q is not NAME=VALUE", name)
		}
	}
	return nil
}

func (c Config) logger() *slog.Logger { return cmp.Or(c.Logger, slog.New(slog.DiscardHandler)) }
