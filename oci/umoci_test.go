package oci_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/gondolin/gondolin/build/fstree"
	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/cache/image"
	. "github.com/gondolin/gondolin/internal/storetest"
	"github.com/gondolin/gondolin/internal/testenv"
)

// publicImage is an image of the test data, as found without the code under test.
type publicImage struct {
	ref, arch string
	layers    []string
}

func TestPublicImagesFlattenAsUmociDoes(t *testing.T) {
	umoci, root := testenv.Tool(t, "umoci"), testenv.Data(t, "oci")
	paths := Must(filepath.Glob(root + "/*/*"))
	if len(paths) < 20 {
		t.Fatalf("found only %d images", len(paths))
	}
	for _, path := range paths {
		t.Run(path[len(root)+1:], func(t *testing.T) {
			t.Parallel()
			images := publicImages(t, path)
			if len(images) == 0 {
				t.Fatal("nothing to compare")
			}
			for _, img := range images {
				cfg := newConfig(t)
				cfg.Arch, _ = image.ParseArch(img.arch)
				tree, err := flatten(t, cfg, from(img.ref))
				want, umociErr := umociFlatten(t, umoci, img.layers)
				notTar := strings.Contains(path, "overlayfs") // its layer is a squashfs
				if (err != nil) != notTar || (umociErr != nil) != notTar {
					t.Fatalf("%s: we say %v, and umoci says %v", img.ref, err, umociErr)
				}
				if notTar {
					continue
				}
				if diff := cmp.Diff(want, describeTree(tree)); diff != "" {
					t.Errorf("%s (-umoci +ours):\n%s", img.ref, diff)
				}
			}
		})
	}
}

func publicImages(t *testing.T, path string) (images []publicImage) {
	dir, scheme := path, "oci:"
	if strings.HasSuffix(path, ".tar") {
		dir, scheme = t.TempDir(), "oci-archive:"
		Check(t, exec.Command("tar", "-xf", path, "-C", dir).Run())
	}
	read := func(name string, into any) {
		Check(t, json.Unmarshal(Must(os.ReadFile(filepath.Join(dir, name))), into))
	}
	add := func(ref, configName string, layers []string) {
		var config struct{ Architecture, OS string }
		read(configName, &config)
		for i := range layers {
			layers[i] = filepath.Join(dir, layers[i])
		}
		if _, err := image.ParseArch(config.Architecture); config.Architecture == "" || err == nil && config.OS != "windows" {
			images = append(images, publicImage{ref, config.Architecture, layers})
		}
	}
	if _, err := os.Stat(dir + "/manifest.json"); err == nil {
		var saved []struct {
			Config string
			Layers []string
		}
		read("manifest.json", &saved)
		for i, s := range saved {
			add(fmt.Sprintf("docker-archive:%s:@%d", path, i), s.Config, s.Layers)
		}
	}
	var walk func(ref, name string)
	walk = func(ref, name string) {
		var node struct {
			Manifests, Layers []v1.Descriptor
			Config            *v1.Descriptor
		}
		read(name, &node)
		for i, child := range node.Manifests {
			if name == "index.json" {
				ref = fmt.Sprintf("%s%s:@%d", scheme, path, i)
			}
			if _, err := os.Stat(filepath.Join(dir, "blobs/sha256", child.Digest.Hex)); err == nil {
				walk(ref, "blobs/sha256/"+child.Digest.Hex)
			}
		}
		if node.Config != nil {
			var layers []string
			for _, layer := range node.Layers {
				layers = append(layers, "blobs/sha256/"+layer.Digest.Hex)
			}
			add(ref, "blobs/sha256/"+node.Config.Digest.Hex, layers)
		}
	}
	if _, err := os.Stat(dir + "/index.json"); err == nil {
		walk("", "index.json")
	}
	return images
}

// umociFlatten repacks layers as plain OCI with gzip, the one form that umoci
// reads, and describes the root that it unpacks.
func umociFlatten(t *testing.T, umoci string, layers []string) (map[string]string, error) {
	img := mutate.ConfigMediaType(mutate.MediaType(containerImage("linux/amd64"), types.OCIManifestSchema1), types.OCIConfigJSON)
	for _, layer := range layers {
		plain := Must(tarball.LayerFromFile(layer)).Uncompressed
		img = Must(mutate.AppendLayers(img, Must(tarball.LayerFromOpener(plain, tarball.WithMediaType(types.OCILayer)))))
	}
	dir := t.TempDir()
	writeLayout(dir+"/layout", map[string]v1.Image{"it": img})
	root := dir + "/root"
	if out, err := exec.Command(umoci, "raw", "unpack", fmt.Sprint("--rootless=", !privileged), "--image", dir+"/layout:it", root).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, out)
	}
	described, firstName := map[string]string{}, map[uint64]string{}
	return described, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		name := path[len(root):]
		// We drop these on purpose; to umoci an eStargz layer is any other.
		if err != nil || name == "" || name == "/stargz.index.json" || name == "/.no.prefetch.landmark" {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		if firstName[stat.Ino] == "" {
			firstName[stat.Ino] = name
		}
		node := &fstree.Node{Mode: info.Mode(), UID: stat.Uid, GID: stat.Gid, ModTime: info.ModTime()}
		node.Target, _ = os.Readlink(path)
		var content []byte
		if info.Mode().IsRegular() {
			content = Must(os.ReadFile(path))
		}
		described[name] = describeNode(node, content, firstName[stat.Ino])
		return nil
	})
}

// Without privileges umoci can set no owners, and makes a device an empty file.
var privileged = os.Geteuid() == 0

func describeNode(node *fstree.Node, content []byte, firstName string) string {
	mode, owner, modified := node.Mode, fmt.Sprint(node.UID, ":", node.GID), max(node.ModTime.Unix(), 0)
	if !privileged {
		mode, owner = mode&^(fs.ModeDevice|fs.ModeCharDevice), ""
	}
	if node.IsSymlink() {
		mode = fs.ModeSymlink
	}
	if node.IsDir() {
		modified = 0 // umoci dates the ones that it has to make up by the clock
	}
	return fmt.Sprintln(mode, owner, modified, node.Target, cache.DigestOf(content), "same file as", firstName)
}

func describeTree(tree *fstree.Tree) map[string]string {
	described, firstName := map[string]string{}, map[*fstree.Node]string{}
	Must(0, tree.Walk(func(name string, node *fstree.Node) error {
		if firstName[node] == "" {
			firstName[node] = name
		}
		var content []byte
		if node.Mode.IsRegular() {
			content = Must(tree.ReadFile(name))
		}
		described[name] = describeNode(node, content, firstName[node])
		return nil
	}))
	delete(described, "/")
	return described
}
