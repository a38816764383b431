package registry

import (
	"errors"
	"io/fs"
	"iter"
	"maps"
	"os"
	"strings"

	"github.com/distribution/reference"
	dockerconfig "github.com/docker/cli/cli/config"
	dockertypes "github.com/docker/cli/cli/config/types"
	"github.com/google/go-containerregistry/pkg/authn"
	podmanconfig "go.podman.io/image/v5/pkg/docker/config"
)

// login is one way to introduce ourselves, or with a nil auth a note on why one
// could not be tried. Its description holds no part of a credential.
type login struct {
	description string
	auth        authn.Authenticator
}

// logins yields the distinct credentials that the user has for a repository, and
// then none at all. It is lazy, since a helper may ask the user for a passphrase.
func (c Client) logins(repository reference.Named) iter.Seq[login] {
	return func(yield func(login) bool) {
		seen := map[authn.AuthConfig]bool{{}: true}
		for _, file := range c.AuthFiles {
			found, err := c.credentialsIn(file, repository)
			next := login{"the credentials from " + file, authn.FromConfig(found)}
			switch {
			case err != nil && strings.Contains(err.Error(), "executable file not found"):
				next = login{description: file + " (its credential helper is not installed)"}
			case err != nil:
				// The error is left out: it may quote the file or a helper's output.
				next = login{description: file + " (it cannot be read, or its credential helper failed)"}
			case seen[found]:
				continue
			}
			seen[found] = true
			if !yield(next) {
				return
			}
		}
		anonymous := login{"no credentials", authn.Anonymous}
		if len(seen) == 1 && len(c.AuthFiles) > 0 {
			anonymous.description += " (none were found in " + strings.Join(c.AuthFiles, ", ") + ")"
		}
		yield(anonymous)
	}
}

// credentialsIn asks Podman's library, which knows logins for part of a registry
// and the helpers of registries.conf, and then Docker's, which knows credsStore.
func (c Client) credentialsIn(file string, repository reference.Named) (authn.AuthConfig, error) {
	system := c.system()
	system.AuthFilePath = file
	podman, podmanErr := podmanconfig.GetCredentialsForRef(system, repository)
	if podman.Password != "" || podman.IdentityToken != "" {
		return authn.AuthConfig{Username: podman.Username, Password: podman.Password, IdentityToken: podman.IdentityToken}, nil
	}
	opened, err := os.Open(file)
	if errors.Is(err, fs.ErrNotExist) {
		return authn.AuthConfig{}, podmanErr
	} else if err != nil {
		return authn.AuthConfig{}, err
	}
	defer opened.Close()
	config, err := dockerconfig.LoadFromReader(opened)
	if err != nil {
		return authn.AuthConfig{}, err
	}
	host := reference.Domain(repository)
	if host == "docker.io" {
		host = authn.DefaultAuthKey
	}
	// Docker would take a login for another part of the registry as one for all of it.
	maps.DeleteFunc(config.AuthConfigs, func(key string, _ dockertypes.AuthConfig) bool { return key != host })
	docker, err := config.GetAuthConfig(host)
	return authn.AuthConfig{Username: docker.Username, Password: docker.Password, IdentityToken: docker.IdentityToken, RegistryToken: docker.RegistryToken}, err
}
