package vm

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/bytesize"
	"github.com/gondolin/gondolin/internal/guest/wire"
	"github.com/gondolin/gondolin/runtime/internal/machine"
	"github.com/gondolin/gondolin/runtime/internal/qemu"
	"github.com/gondolin/gondolin/runtime/internal/snapfile"
)

// resumeMachine starts the guest from its snapshot's memory.
func (h *host) resumeMachine(ctx context.Context, config machine.Config) (_ *machine.Machine, err error) {
	f, saved := h.source.snapshot, h.source.memory
	const orDisk = "or boot its disk afresh with --disk-only"
	if !f.MadeIn(h.store) && !h.config.ResumeOptions.TrustMemory {
		return nil, fmt.Errorf("%s holds memory that was saved elsewhere, and QEMU is not hardened against hostile memory; "+
			"add --trust-memory if you trust its maker, %s", h.config.Resume, orDisk)
	}
	if err := (Config{Memory: saved.Memory, CPUs: saved.CPUs, Accel: Accel(saved.Accel)}).Validate(); err != nil {
		return nil, fmt.Errorf("%s describes an impossible machine: %w", h.config.Resume, err)
	}
	// What the caller leaves open follows the snapshot, but no text of its own reaches QEMU.
	spec := &config.Spec
	spec.Accel = cmp.Or(spec.Accel, saved.Accel, qemu.TCG)
	spec.CPU = cmp.Or(spec.CPU, qemu.DefaultCPU(spec.Arch, spec.Accel))
	spec.CPUs = cmp.Or(h.config.CPUs, saved.CPUs)
	spec.Memory = roundUp(cmp.Or(h.config.Memory, saved.Memory), bytesize.MiB)
	if spec.Program, err = qemu.Find(spec.Arch); err != nil {
		return nil, err
	}
	here, err := describeMachine(ctx, *spec)
	if err != nil {
		return nil, err
	}
	differences := compareMachines(saved, here)
	if unusable := spec.Accel.Check(spec.Arch); unusable != nil {
		differences = append(differences, fmt.Sprintf("it needs %s, but %s", spec.Accel, unusable.Reason))
	}
	if mode := h.config.RootMode; mode != "" && mode != f.RootMode {
		differences = append(differences, fmt.Sprintf("root mode: saved with %s, here %s", f.RootMode, mode))
	}
	if len(differences) > 0 {
		return nil, fmt.Errorf("the memory in %s resumes only on the machine that it was saved on (%s); make them alike, %s",
			h.config.Resume, wire.Printable(strings.Join(differences, "; ")), orDisk)
	}
	if config.Spec.Arch != image.HostArch() && cmp.Or(h.config.Accel, Auto) == Auto {
		h.log.Warn(fmt.Sprintf("the snapshot is for %s, unlike this host; emulating with tcg, which is slower", config.Spec.Arch))
	}
	m, err := machine.Resume(ctx, config, f.Blob.Digest, f.OpenMemory)
	if err != nil {
		return nil, fmt.Errorf("resuming %s (--disk-only boots its disk afresh): %w", h.config.Resume, err)
	}
	return m, nil
}

func describeMachine(ctx context.Context, spec qemu.Spec) (*snapfile.Memory, error) {
	version, err := qemu.Version(ctx, spec.Program)
	described := &snapfile.Memory{Hardware: spec.Hardware, QEMU: version, Board: qemu.Board}
	if spec.Accel != qemu.TCG {
		described.Processor = qemu.HostProcessor()
	}
	return described, err
}

func compareMachines(saved, here *snapfile.Memory) (differences []string) {
	facts := func(m *snapfile.Memory) [][2]string {
		return [][2]string{
			{"QEMU version", m.QEMU},
			{"machine", fmt.Sprintf("%s board %d", m.Arch, m.Board)},
			{"accelerator", string(m.Accel)},
			{"CPU model", m.CPU},
			{"host processor", m.Processor},
			{"processors", fmt.Sprint(m.CPUs)},
			{"memory", bytesize.Size(m.Memory).String()},
			{"disk size", bytesize.Size(m.DiskSize).String()},
		}
	}
	now := facts(here)
	for i, then := range facts(saved) {
		if then != now[i] {
			differences = append(differences, fmt.Sprintf("%s: saved with %.60s, here %.60s", then[0], then[1], now[i][1]))
		}
	}
	return differences
}
