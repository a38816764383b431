package alpine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/alpine/internal/archive"
	"github.com/gondolin/gondolin/build/fstree"
	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/blame"
	"github.com/gondolin/gondolin/internal/fetch"
	"github.com/gondolin/gondolin/recipes"
)

const (
	keysPackage = "alpine-keys"
	keysDir     = "/etc/apk/keys"
	maxKeyBytes = 64 << 10
	// maxKeysPackageBytes bounds the one download that nothing has vouched for yet.
	maxKeysPackageBytes = 1 << 20
)

// alpineKeys pins the SHA-256 of each key file that Alpine's x86_64 and aarch64
// systems trust.
var alpineKeys = map[string]string{
	"alpine-devel@lists.alpinelinux.org-4a6a0840.rsa.pub": "9c102bcc376af1498d549b77bdbfa815ae86faa1d2d82f040e616b18ef2df2d4",
	"alpine-devel@lists.alpinelinux.org-5243ef4b.rsa.pub": "ebf31683b56410ecc4c00acd9f6e2839e237a3b62b5ae7ef686705c7ba0396a9",
	"alpine-devel@lists.alpinelinux.org-524d27bb.rsa.pub": "1bb2a846c0ea4ca9d0e7862f970863857fc33c32f5506098c636a62a726a847b",
	"alpine-devel@lists.alpinelinux.org-5261cecb.rsa.pub": "12f899e55a7691225603d6fb3324940fc51cd7f133e7ead788663c2b7eecb00c",
	"alpine-devel@lists.alpinelinux.org-58199dcc.rsa.pub": "73867d92083f2f8ab899a26ccda7ef63dfaa0032a938620eda605558958a8041",
	"alpine-devel@lists.alpinelinux.org-6165ee59.rsa.pub": "207e4696d3c05f7cb05966aee557307151f1f00217af4143c1bcaf33b8df733f",
	"alpine-devel@lists.alpinelinux.org-61666e3f.rsa.pub": "128d34d4aec39b0daedea8163cd8dc24dff36fd3d848630ab97eeb1d3084bbb3",
	"alpine-devel@lists.alpinelinux.org-616a9724.rsa.pub": "10877cce0a935e46ad88cb79e174a2491680508eccda08e92bf04fb9bf37fbc1",
	"alpine-devel@lists.alpinelinux.org-616adfeb.rsa.pub": "ebe717d228555aa58133c202314a451f81e71f174781fd7ff8d8970d6cfa60da",
	"alpine-devel@lists.alpinelinux.org-616ae350.rsa.pub": "d11f6b21c61b4274e182eb888883a8ba8acdbf820dcc7a6d82a7d9fc2fd2836d",
}

// trust decides which signatures count.
type trust struct {
	Config
	ring archive.Keyring
	pems map[string]string
	// signers are the keys that have vouched for something.
	signers map[string]bool
}

func (c Config) newTrust(spec recipes.Alpine) (*trust, error) {
	if c.pins == nil {
		c.pins = alpineKeys
	}
	t := &trust{Config: c, ring: archive.Keyring{}, pems: map[string]string{}, signers: map[string]bool{}}
	for i, name := range spec.Keys {
		if err := t.addPath(c.path(name)); err != nil {
			return nil, blame.At(fmt.Sprintf("alpine.keys[%d]", i), err)
		}
	}
	return t, nil
}

// addPath trusts a key file, or every public key in a folder.
func (t *trust) addPath(name string) error {
	entries, err := os.ReadDir(name)
	if err != nil {
		return t.addFile(name)
	}
	added := 0
	for _, entry := range entries {
		// A folder such as ~/.abuild holds other files too.
		if err := t.addFile(filepath.Join(name, entry.Name())); err == nil {
			added++
		} else if filepath.Ext(entry.Name()) == ".pub" {
			return err
		}
	}
	if added == 0 {
		return fmt.Errorf("the folder %s holds no public key", name)
	}
	return nil
}

func (t *trust) addFile(name string) error {
	switch info, err := os.Stat(name); {
	case err != nil:
		return err
	case !info.Mode().IsRegular() || info.Size() > maxKeyBytes:
		return fmt.Errorf("%s is not a key file", name)
	}
	pem, err := os.ReadFile(name)
	if err == nil {
		err = t.add(filepath.Base(name), pem)
	}
	if err != nil {
		return fmt.Errorf("cannot use %s as a key: %w", name, err)
	}
	return nil
}

func (t *trust) add(name string, pem []byte) error {
	key, err := archive.ParseKey(pem)
	if err == nil {
		t.ring[name], t.pems[name] = key, string(pem)
	}
	return err
}

// addPinned trusts those keys in a tree, from whatever source, that have a pinned fingerprint.
func (t *trust) addPinned(tree *fstree.Tree) error {
	for name, fingerprint := range t.pins {
		for _, dir := range []string{"/usr/share/apk/keys", keysDir} {
			pem, err := tree.ReadFile(path.Join(dir, name))
			if err != nil || t.ring[name] != nil || cache.DigestOf(pem).Hex() != fingerprint {
				continue
			}
			if _, err := t.Store.PutBytes(pem); err != nil {
				return err
			}
			if err := t.add(name, pem); err != nil {
				return err
			}
		}
	}
	return nil
}

// addRemembered trusts a pinned key that an earlier build came by. The store
// names it by its SHA-256, which is the fingerprint.
func (t *trust) addRemembered(name string) bool {
	digest, err := cache.ParseDigest(t.pins[name])
	if err != nil {
		return false
	}
	blob, err := t.Store.Get(digest)
	if err != nil {
		return false
	}
	pem, err := blob.Bytes()
	return err == nil && t.add(name, pem) == nil
}

// addFrom looks for pinned keys in the alpine-keys package of a repository that
// is not trusted yet. Nothing else is taken from its index or that package.
func (t *trust) addFrom(ctx context.Context, x *index) error {
	packages, err := x.packages()
	if err != nil {
		return err
	}
	for _, p := range packages {
		if p.Name != keysPackage {
			continue
		}
		blob, err := t.download(ctx, cache.Download{URL: x.file(string(t.Arch), p.FileName()), MaxSize: maxKeysPackageBytes})
		if err != nil {
			return x.unreachable(ctx, err)
		}
		keys, err := ReadPackage(ctx, t.Store, blob)
		if err != nil {
			return fmt.Errorf("%s: %w", fetch.Redact(x.file(string(t.Arch), p.FileName())), err)
		}
		tree := fstree.New()
		return errors.Join(tree.Unpack(ctx, keys.Path), t.addPinned(tree))
	}
	return nil
}

// signedFile is an index or a package.
type signedFile interface {
	Verify(archive.Keyring) (signer string, err error)
}

// verify checks a file's signature. If a pinned key has made it, that key is
// looked for in the store and then in the repositories.
func (t *trust) verify(ctx context.Context, file signedFile, sources []*index) error {
	var setback error
	for {
		signer, err := file.Verify(t.ring)
		unknown, isUnknown := errors.AsType[*archive.UnknownKeyError](err)
		switch {
		case err == nil:
			t.signers[signer] = true
			return nil
		case !isUnknown:
			return err
		case !slices.ContainsFunc(unknown.Names, func(name string) bool { return t.pins[name] != "" }):
			return fmt.Errorf("%w; if you trust its owner, add the key's file, under that name, to alpine.keys", err)
		case slices.ContainsFunc(unknown.Names, t.addRemembered):
		case len(sources) > 0:
			setback, sources = errors.Join(setback, t.addFrom(ctx, sources[0])), sources[1:]
		case setback != nil:
			return fmt.Errorf("the key that signed it is not in alpine.keys, and %s could not be had: %w", keysPackage, setback)
		default:
			return fmt.Errorf("it is signed with %s, but no %s package in the repositories has that key with the pinned fingerprint; add the key's file to alpine.keys",
				strings.Join(unknown.Names, " and "), keysPackage)
		}
	}
}

func (t *trust) lockedKeys() []recipes.LockedAlpineKey {
	var keys []recipes.LockedAlpineKey
	for _, name := range slices.Sorted(maps.Keys(t.signers)) {
		keys = append(keys, recipes.LockedAlpineKey{Name: name, PEM: t.pems[name]})
	}
	return keys
}
