package qemu

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/guest/wire"
)

// Board numbers the set and order of devices below. Memory that was saved under
// one number restores only under the same.
const Board = 1

const guestMAC = "02:00:00:00:00:01"

// channels are QEMU's ends of its connections to us.
type channels struct{ monitor, console, agent, files, network *os.File }

// commandLine collects arguments and the files that they refer to by number.
// No path and no text of an image's goes into an option that QEMU splits at commas.
type commandLine struct {
	args  []string
	files []*os.File
}

func (c *commandLine) add(args ...string) { c.args = append(c.args, args...) }

func (c *commandLine) inherit(file *os.File) string {
	c.files = append(c.files, file)
	return strconv.Itoa(2 + len(c.files))
}

func (s Spec) commandLine(ends channels) commandLine {
	var c commandLine
	c.add("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none")
	if runtime.GOOS == "linux" {
		c.add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny")
	}
	c.add("-machine", machineType(s.Hardware)+",memory-backend=ram", "-accel", s.Accel.option(), "-cpu", s.CPU)
	c.add("-smp", strconv.Itoa(s.CPUs), "-m", fmt.Sprintf("%dM", s.Memory>>20))
	if s.RAM == nil {
		c.add("-object", fmt.Sprintf("memory-backend-ram,id=ram,size=%d", s.Memory))
	} else {
		c.add("-object", fmt.Sprintf("memory-backend-file,id=ram,size=%d,mem-path=/dev/fd/%s,share=%s", s.Memory, c.inherit(s.RAM), onOff(s.ShareRAM)))
	}
	c.add("-kernel", s.Kernel, "-initrd", s.Initramfs, "-append", s.kernelCommandLine())

	c.add("-chardev", "socket,id=monitor,server=on,wait=off,fd="+c.inherit(ends.monitor), "-qmp", "chardev:monitor")
	c.add("-chardev", "socket,id=console,fd="+c.inherit(ends.console), "-serial", "chardev:console")
	c.add("-device", "virtio-serial-pci,disable-legacy=on,max_ports=3")
	c.add("-chardev", "socket,id=agent,fd="+c.inherit(ends.agent), "-device", "virtserialport,nr=1,chardev=agent,name="+wire.AgentPort)
	c.add("-chardev", "socket,id=files,fd="+c.inherit(ends.files), "-device", "virtserialport,nr=2,chardev=files,name="+wire.FilesPort)
	c.add("-netdev", "socket,id=net,fd="+c.inherit(ends.network), "-device", "virtio-net-pci,disable-legacy=on,netdev=net,romfile=,guest_announce=off,mac="+guestMAC)
	c.add("-device", "virtio-blk-pci,disable-legacy=on,num-queues=1,werror=report,rerror=report,drive="+c.addDisk(s))
	if s.Incoming {
		c.add("-S", "-incoming", "defer")
	}
	return c
}

func machineType(h Hardware) string {
	switch {
	case h.Arch == image.AMD64:
		return "q35,smm=off,sata=off,smbus=off,usb=off,vmport=off"
	case h.Accel == KVM:
		return "virt,gic-version=host"
	}
	return "virt,gic-version=3"
}

func (s Spec) kernelCommandLine() string {
	words := []string{"quiet", "panic=-1", "cryptomgr.notests", "rcupdate.rcu_expedited=1", "audit=0"}
	// The kernel passes this to the agent, which has no loop that needs a signal to stop it.
	words = append(words, "GODEBUG=asyncpreemptoff=1")
	if s.Arch == image.AMD64 {
		words = append(words, "console=ttyS0", "no_timer_check", "tsc=reliable", "pci=lastbus=0", "i8042.nokbd", "i8042.noaux")
	} else {
		words = append(words, "console=ttyAMA0")
	}
	if s.Accel == TCG {
		// An emulated processor does not speculate.
		words = append(words, "mitigations=off")
	}
	return strings.TrimSpace(strings.Join(words, " ") + " " + s.Cmdline)
}

type blockNode struct {
	Name     string      `json:"node-name,omitempty"`
	Driver   string      `json:"driver"`
	ReadOnly bool        `json:"read-only"`
	Cache    *blockCache `json:"cache,omitempty"`
	File     *blockNode  `json:"file,omitempty"`
	// Backing is null, not absent, for a base: QEMU then ignores the header's.
	Backing    json.RawMessage `json:"backing,omitempty"`
	Filename   string          `json:"filename,omitempty"`
	Locking    string          `json:"locking,omitempty"`
	Size       int64           `json:"size,omitempty"`
	ReadZeroes bool            `json:"read-zeroes,omitempty"`
}

type blockCache struct {
	NoFlush bool `json:"no-flush"`
}

// addDisk returns the name of the chain's top.
func (c *commandLine) addDisk(s Spec) string {
	if len(s.Disk) == 0 {
		return c.addNode(blockNode{Name: "blank", Driver: "null-co", Size: s.DiskSize, ReadZeroes: true, ReadOnly: s.ReadOnlyDisk})
	}
	var name string
	backing := json.RawMessage("null")
	for i, layer := range s.Disk {
		readOnly := s.ReadOnlyDisk || i < len(s.Disk)-1
		fd := c.inherit(layer.File)
		c.add("-add-fd", "fd="+fd+",set="+fd)
		cache := &blockCache{NoFlush: !s.Durable}
		node := blockNode{
			Name: "layer" + strconv.Itoa(i), Driver: "qcow2", ReadOnly: readOnly, Cache: cache, Backing: backing,
			File: &blockNode{Driver: "file", Filename: "/dev/fdset/" + fd, Locking: "off", ReadOnly: readOnly, Cache: cache},
		}
		if layer.Raw {
			node.Driver, node.Backing = "raw", nil
		}
		name = c.addNode(node)
		backing = json.RawMessage(strconv.Quote(name))
	}
	return name
}

func (c *commandLine) addNode(node blockNode) string {
	text, _ := json.Marshal(node) // Holds nothing that could fail.
	c.add("-blockdev", string(text))
	return node.Name
}

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}
