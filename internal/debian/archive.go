package debian

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/ProtonMail/go-crypto/openpgp"

	"github.com/gondolin/gondolin/build/fstree"
	"github.com/gondolin/gondolin/internal/blame"
	"github.com/gondolin/gondolin/recipes"
)

const keyringPath = "usr/share/keyrings/debian-archive-keyring.gpg"

// ErrNoArchive means that the suite, the mirror or the keyring is unknown.
var ErrNoArchive = errors.New("neither the base nor this host says where Debian is")

// An archive is where a build finds Debian.
type archive struct {
	sources []source
	keys    openpgp.EntityList
	// suite is the release that the build is for.
	suite string
	// named marks sources that the recipe gave, none of which may be passed over.
	named bool
}

// findArchive completes the recipe's settings from a Debian base, and then from
// a Debian host.
func findArchive(cfg Config, spec recipes.Debian, base *fstree.Tree) (*archive, error) {
	systems := []system{hostSystem(cmp.Or(cfg.Host, "/"))}
	if base != nil {
		systems = slices.Insert(systems, 0, system(treeSystem{base}))
	}
	a := &archive{suite: spec.Suite, named: spec.Mirror != ""}
	if err := a.loadKeys(cfg, spec, systems); err != nil {
		return nil, err
	}
	for _, sys := range systems {
		if osRelease(sys, "ID") != "debian" {
			continue
		}
		own := osRelease(sys, "VERSION_CODENAME")
		if !a.named && len(a.sources) == 0 {
			sources, err := readSources(sys)
			if err != nil {
				return nil, fmt.Errorf("reading apt's sources: %w", err)
			}
			a.adopt(slices.DeleteFunc(sources, func(s source) bool { return !sys.mayName(s.mirror) || a.isForeign(sys, s) }), own)
		}
		a.suite = cmp.Or(a.suite, own)
	}
	if a.named {
		mirror := strings.TrimRight(spec.Mirror, "/")
		if !strings.Contains(mirror, "://") {
			mirror = cfg.path(mirror)
		}
		// A mirror that is named is often a snapshot, whose release has long expired.
		a.sources = []source{{mirror: mirror, suite: a.suite, allowExpired: true}}
	}
	return a, a.complete()
}

func (a *archive) complete() error {
	var missing []string
	if a.suite == "" {
		missing = append(missing, "suite: bookworm")
	}
	if len(a.sources) == 0 {
		missing = append(missing, "mirror: https://MIRROR/debian")
	}
	if len(a.keys) == 0 {
		missing = append(missing, "keyring: ./debian-archive-keyring.gpg")
	}
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("%w; set these keys in the recipe:\n  debian:\n    %s", ErrNoArchive, strings.Join(missing, "\n    "))
}

func (a *archive) loadKeys(cfg Config, spec recipes.Debian, systems []system) error {
	if spec.Keyring != "" {
		data, err := os.ReadFile(cfg.path(spec.Keyring))
		if err == nil {
			a.keys, err = parseKeyring(data)
		}
		return blame.At("debian.keyring", err)
	}
	// An old base may lack the key that signs its suite today, so the host's count too.
	for _, sys := range systems {
		if data, err := sys.readFile(keyringPath); err == nil {
			keys, _ := parseKeyring(data) // A damaged keyring has no keys.
			a.keys = append(a.keys, keys...)
		}
	}
	return nil
}

func parseKeyring(data []byte) (openpgp.EntityList, error) {
	read := openpgp.ReadKeyRing
	if bytes.Contains(data, []byte("-----BEGIN PGP")) {
		read = openpgp.ReadArmoredKeyRing
	}
	keys, err := read(bytes.NewReader(data))
	if len(keys) == 0 {
		return nil, fmt.Errorf("not an OpenPGP keyring: %w", cmp.Or(err, errors.New("it is empty")))
	}
	return keys, nil
}

// isForeign spots a third party's source without contacting it: apt is told to
// check it against keys that are none of ours.
func (a *archive) isForeign(sys system, s source) bool {
	if strings.Contains(s.signedBy, "BEGIN PGP") {
		return true
	}
	foreign := false
	for name := range strings.FieldsSeq(strings.ReplaceAll(s.signedBy, ",", " ")) {
		data, _ := sys.readFile(strings.TrimPrefix(name, "/"))
		keys, _ := parseKeyring(data)
		for _, key := range keys {
			if foreign = len(a.keys.KeysById(key.PrimaryKey.KeyId)) == 0; !foreign {
				return false
			}
		}
	}
	return foreign
}

// adopt takes the sources of a system that runs the suite own. For another
// suite it takes those that name it, or else guesses them from the system's.
func (a *archive) adopt(sources []source, own string) {
	if len(sources) == 0 {
		return
	}
	if own == "" {
		own, _ = splitSuite(sources[0].suite)
	}
	if a.suite = cmp.Or(a.suite, own); a.suite == own {
		a.sources = sources
		return
	}
	wanted, _ := splitSuite(a.suite)
	var guessed []source
	for _, s := range sources {
		switch base, pocket := splitSuite(s.suite); {
		case base == wanted:
			a.sources = append(a.sources, s)
		case base == own || slices.Contains(rollingNames, base):
			s.suite, s.optional = wanted+pocket, pocket != ""
			guessed = append(guessed, s)
		}
	}
	if len(a.sources) == 0 {
		a.sources = guessed
	}
}

var rollingNames = []string{"oldoldstable", "oldstable", "stable", "testing", "unstable", "sid"}

// mirrorsFor returns the mirrors that may have a suite's packages, the likeliest first.
func (a *archive) mirrorsFor(suite string) (mirrors []string) {
	_, wanted := splitSuite(suite)
	for _, matches := range []func(source) bool{
		// A third party's source may have the same suite, but cannot name Debian's keys.
		func(s source) bool { return s.suite == suite && s.signedBy != "" },
		func(s source) bool { return s.suite == suite },
		func(s source) bool { _, pocket := splitSuite(s.suite); return pocket == wanted || a.named },
		func(s source) bool { return s.suite == a.suite },
	} {
		for _, s := range a.sources {
			if matches(s) && !slices.Contains(mirrors, s.mirror) {
				mirrors = append(mirrors, s.mirror)
			}
		}
	}
	return mirrors
}
