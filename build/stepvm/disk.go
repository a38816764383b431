package stepvm

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/gondolin/gondolin/build"
	"github.com/gondolin/gondolin/build/ext4"
	"github.com/gondolin/gondolin/build/fstree"
	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/guest/wire"
)

// diskSize holds the tree and a step's changes. The file is sparse, and one size
// for all lets every build start from the same saved boot.
const diskSize = 64 << 30

// A platform is what a disk is booted with.
type platform struct {
	arch              image.Arch
	kernel, initramfs cache.Blob
	cmdline           string
	epoch             int64
}

func platformOf(c build.Command) platform {
	return platform{c.Arch, c.Kernel, c.Initramfs, c.Cmdline, c.Epoch.Unix()}
}

// A disk is a temporary image folder, whose root holds a tree in [wire.StepBase].
type disk struct {
	platform platform
	dir      string
}

func writeDisk(ctx context.Context, store *cache.Store, p platform, tree *fstree.Tree) (*disk, error) {
	dir, err := store.TempDir()
	if err != nil {
		return nil, err
	}
	d := &disk{p, dir}
	if err := d.write(ctx, store, tree); err != nil {
		return nil, errors.Join(err, d.remove())
	}
	return d, nil
}

func (d *disk) write(ctx context.Context, store *cache.Store, tree *fstree.Tree) error {
	rootfs, err := d.writeRoot(ctx, tree)
	if err != nil {
		return err
	}
	p := d.platform
	for name, blob := range map[string]cache.Blob{"kernel": p.kernel, "initramfs": p.initramfs} {
		link := filepath.Join(d.dir, name)
		if err := os.Symlink(blob.Path, link); err != nil {
			return err
		}
		store.RememberFile(link, blob.Digest)
	}
	store.RememberFile(rootfs.Path, rootfs.Digest)
	manifest, err := image.Manifest{
		Arch: p.arch, Cmdline: p.cmdline, Disk: image.Disk{Size: diskSize},
		Kernel: image.AssetOf(p.kernel), Initramfs: image.AssetOf(p.initramfs), Rootfs: image.AssetOf(rootfs),
	}.Encode()
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(d.dir, "manifest.json"), manifest, 0o600)
}

func (d *disk) writeRoot(ctx context.Context, tree *fstree.Tree) (cache.Blob, error) {
	root, err := nest(tree, wire.StepBase)
	if err != nil {
		return cache.Blob{}, err
	}
	file, err := os.Create(filepath.Join(d.dir, "rootfs.qcow2"))
	if err != nil {
		return cache.Blob{}, err
	}
	defer file.Close()
	// The seed orders directory listings, so it must not depend on the tree.
	hash, options := sha256.New(), ext4.Options{Size: diskSize, Epoch: time.Unix(d.platform.epoch, 0)}
	if err := ext4.WriteImage(ctx, io.MultiWriter(file, hash), root, options); err != nil {
		return cache.Blob{}, err
	}
	size, err := file.Seek(0, io.SeekCurrent)
	return cache.Blob{Digest: cache.Digest(hash.Sum(nil)), Size: size, Path: file.Name()}, errors.Join(err, file.Close())
}

// nest returns a tree that has a copy of tree in dir.
func nest(tree *fstree.Tree, dir string) (*fstree.Tree, error) {
	outer := fstree.New()
	return outer, tree.Clone().Walk(func(name string, node *fstree.Node) error {
		if node.IsDir() {
			node = &fstree.Node{Mode: node.Mode, UID: node.UID, GID: node.GID, ModTime: node.ModTime, Xattrs: node.Xattrs}
		}
		return outer.Put(dir+name, node)
	})
}

func (d *disk) remove() error {
	if d == nil {
		return nil
	}
	return os.RemoveAll(d.dir)
}

// What it costs, roughly, to bring an emulated guest's copy up to date.
const (
	sendFile = 2 * time.Millisecond
	sendByte = 25 * time.Nanosecond
	// A new disk needs a new VM, whose caches are cold.
	restart     = 2 * time.Second
	rewriteFile = 20 * time.Microsecond
	rewriteByte = 5 * time.Nanosecond
)

// rewritingIsQuicker is true after a step that made thousands of files, since
// the host writes them a hundred times as fast as the guest.
func rewritingIsQuicker(changes []fstree.Change, tree *fstree.Tree) bool {
	send, rewrite := time.Duration(0), restart
	for _, change := range changes {
		if send += sendFile; change.New != nil {
			send += time.Duration(change.New.Content.Size()) * sendByte
		}
	}
	if send < rewrite {
		return false
	}
	_ = tree.Walk(func(_ string, node *fstree.Node) error { // Only this function could fail.
		rewrite += rewriteFile + time.Duration(node.Content.Size())*rewriteByte
		return nil
	})
	return rewrite < send
}
