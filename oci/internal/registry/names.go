package registry

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/distribution/reference"
	"go.podman.io/image/v5/pkg/sysregistriesv2"
	"go.podman.io/image/v5/types"

	"github.com/gondolin/gondolin/cache"
)

// endpoint is one place at which an image may be found.
type endpoint struct {
	name     reference.Named // what the image is called, wherever it is
	location reference.Named
	insecure bool
}

// HasHost reports whether ref is a valid reference that names its registry.
func HasHost(ref string) bool {
	first, _, nested := strings.Cut(ref, "/")
	_, err := parse(ref)
	return err == nil && nested && (first == "localhost" || strings.ContainsAny(first, ".:"))
}

func parse(ref string) (reference.Named, error) {
	if scheme, _, isURL := strings.Cut(ref, "://"); isURL {
		return nil, fmt.Errorf("a registry reference takes no %s:// before it; write HOST/NAME:TAG", scheme)
	}
	// A digest wins over a tag, as it does for Docker.
	name, err := reference.ParseDockerRef(ref)
	if err != nil {
		return nil, fmt.Errorf("%q is not a registry reference (%w); write [HOST/]NAME[:TAG] or [HOST/]NAME@sha256:DIGEST", ref, err)
	}
	return name, nil
}

func (c Client) system() *types.SystemContext {
	return &types.SystemContext{SystemRegistriesConfPath: c.ConfFile}
}

// expand returns the full names that ref may stand for: a short name's alias,
// else its place in each search registry, else its place on Docker Hub.
func (c Client) expand(ref string) ([]reference.Named, error) {
	name, err := parse(ref)
	if err != nil || HasHost(ref) {
		return []reference.Named{name}, err
	}
	short := ref[:strings.IndexAny(ref+":", ":@")]
	alias, err := c.alias(short)
	if err != nil {
		return nil, fmt.Errorf("read registries.conf: %w", err)
	}
	if alias != nil {
		name, err = parse(alias.Name() + ref[len(short):])
		return []reference.Named{name}, err
	}
	hosts, err := sysregistriesv2.UnqualifiedSearchRegistries(c.system())
	if err != nil || len(hosts) == 0 {
		return []reference.Named{name}, err
	}
	if mode, _ := sysregistriesv2.GetShortNameMode(c.system()); mode == types.ShortNameModeEnforcing && len(hosts) > 1 {
		return nil, fmt.Errorf("the short name %q could be at any of %s, and registries.conf forbids guessing; write it in full, such as %s/%s",
			ref, strings.Join(hosts, ", "), hosts[0], ref)
	}
	names := make([]reference.Named, len(hosts))
	for i, host := range hosts {
		if names[i], err = parse(host + "/" + ref); err != nil {
			return nil, err
		}
	}
	return names, nil
}

func (c Client) alias(short string) (reference.Named, error) {
	system := c.system()
	alias, _, err := sysregistriesv2.ResolveShortNameAlias(system, short)
	if err == nil {
		return alias, nil
	}
	// Podman's own record of aliases needs a lock file in the user's home folder,
	// which a CI user may lack. Then there is no such record to miss.
	dir, err := c.Store.TempDir()
	if err != nil {
		return nil, err
	}
	system.UserShortNameAliasConfPath = filepath.Join(dir, "aliases.conf")
	alias, _, err = sysregistriesv2.ResolveShortNameAlias(system, short)
	return alias, err
}

// rules returns the entry of registries.conf for a name, if there is one.
func (c Client) rules(name reference.Named) (*sysregistriesv2.Registry, error) {
	rules, err := sysregistriesv2.FindRegistry(c.system(), name.String())
	if err != nil {
		return nil, fmt.Errorf("read registries.conf: %w", err)
	}
	if rules != nil && rules.Blocked {
		return nil, fmt.Errorf("%s is blocked in %s; use another registry", rules.Prefix, sysregistriesv2.ConfigurationSourceDescription(c.system()))
	}
	return rules, nil
}

func (c Client) pullEndpoints(name reference.Named) ([]endpoint, error) {
	rules, err := c.rules(name)
	if err != nil {
		return nil, err
	}
	if rules == nil {
		return []endpoint{{name: name, location: name}}, nil
	}
	sources, err := rules.PullSourcesFromReference(name)
	endpoints := make([]endpoint, len(sources))
	for i, source := range sources {
		endpoints[i] = endpoint{name, source.Reference, source.Endpoint.Insecure}
	}
	return endpoints, err
}

// pushEndpoint takes no mirror and guesses no registry: either could publish an
// image where the user did not mean to.
func (c Client) pushEndpoint(ref string) (endpoint, error) {
	name, err := parse(ref)
	if err != nil {
		return endpoint{}, err
	}
	if _, tagged := name.(reference.Tagged); !tagged || !HasHost(ref) {
		return endpoint{}, errors.New("to push, name the registry and no digest, as in registry.example/team/tools:1; Docker Hub's host is docker.io")
	}
	rules, err := c.rules(name)
	return endpoint{name, name, rules != nil && rules.Insecure}, err
}

// Pinned returns a reference with a digest in place of any that it had.
func Pinned(ref string, digest cache.Digest) string {
	name, _, _ := strings.Cut(ref, "@")
	return name + "@" + digest.String()
}
