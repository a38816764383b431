package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/fetch"
)

// maxManifestSize is what the distribution specification lets registries accept.
const maxManifestSize = 4 << 20

var manifestTypes = strings.Join([]string{
	string(types.OCIImageIndex), string(types.OCIManifestSchema1),
	string(types.DockerManifestList), string(types.DockerManifestSchema2),
}, ", ")

// Repository is an authenticated connection to one repository, opened for one
// tag or digest.
type Repository struct {
	client     Client
	at         endpoint
	repository name.Repository
	http       *http.Client
}

func (c Client) connect(ctx context.Context, at endpoint, base http.RoundTripper, auth authn.Authenticator, scope string) (*Repository, error) {
	var options []name.Option
	if at.allowsHTTP() {
		options = append(options, name.Insecure)
	}
	host, err := name.NewRegistry(reference.Domain(at.location), options...)
	if err != nil {
		return nil, err
	}
	repository := host.Repo(reference.Path(at.location))
	inner := transport.NewUserAgent(fetch.Transport{Base: guard{base, at}}, "gondolin")
	authenticated, err := transport.NewWithContext(ctx, host, auth, inner, []string{repository.Scope(scope)})
	if err != nil {
		return nil, fmt.Errorf("reach the registry %s: %w", reference.Domain(at.location), err)
	}
	return &Repository{client: c, at: at, repository: repository, http: &http.Client{Transport: authenticated}}, nil
}

// Name returns the full reference that was asked for, not a mirror's.
func (r *Repository) Name() string { return r.at.name.String() }

// NameAt returns the reference of a manifest in this repository.
func (r *Repository) NameAt(digest cache.Digest) string {
	return r.at.name.Name() + "@" + digest.String()
}

// Root returns the manifest or index at the tag or digest that was asked for. If
// there is none, the error matches [fs.ErrNotExist].
func (r *Repository) Root(ctx context.Context) ([]byte, error) {
	if pinned, ok := r.at.location.(reference.Digested); ok {
		digest, err := cache.ParseDigest(pinned.Digest().String())
		if err != nil {
			return nil, err
		}
		return r.Manifest(ctx, digest)
	}
	return r.manifest(ctx, r.tag(), cache.Digest{})
}

func (r *Repository) tag() string {
	if tagged, ok := r.at.location.(reference.Tagged); ok {
		return tagged.Tag()
	}
	return name.DefaultTag
}

// Manifest returns the verified bytes of a manifest or an index.
func (r *Repository) Manifest(ctx context.Context, digest cache.Digest) ([]byte, error) {
	return r.manifest(ctx, digest.String(), digest)
}

func (r *Repository) manifest(ctx context.Context, identifier string, want cache.Digest) (data []byte, err error) {
	for range fetch.FreshStarts {
		data, err = r.manifestOnce(ctx, identifier, want)
		if _, wrong := errors.AsType[*cache.MismatchError](err); !wrong && !errors.Is(err, fetch.ErrChanged) {
			break
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no %q (%w); check the name and the tag", r.at.location.Name(), identifier, err)
	}
	return data, err
}

func (r *Repository) manifestOnce(ctx context.Context, identifier string, want cache.Digest) ([]byte, error) {
	body, err := fetch.Get(ctx, fetch.Request{
		URL: r.url("manifests", identifier), Client: r.http, Accept: manifestTypes,
		Immutable: !want.IsZero(), Logger: r.client.Store.Logger,
	})
	if err != nil {
		return nil, err
	}
	defer body.Close()
	data, err := io.ReadAll(fetch.Limit(body, maxManifestSize))
	if err != nil {
		return nil, fmt.Errorf("read manifest %s: %w", identifier, err)
	}
	// A schema 1 manifest's digest leaves out its signature; the caller refuses it.
	if want.IsZero() && !strings.Contains(body.Header.Get("Content-Type"), "prettyjws") {
		want, _ = cache.ParseDigest(body.Header.Get("Docker-Content-Digest"))
	}
	if got := cache.DigestOf(data); !want.IsZero() && got != want {
		return nil, &cache.MismatchError{Name: "manifest " + identifier, Want: want, Got: got}
	}
	return data, nil
}

// Stream lets consume read a blob, with the contract of [cache.Store.Stream].
// The label names it in progress reports; without one there are none.
func (r *Repository) Stream(ctx context.Context, label string, blob cache.Blob, consume func(io.Reader) error) error {
	download := cache.Download{URL: r.url("blobs", blob.Digest.String()), Digest: blob.Digest, MaxSize: blob.Size, Name: label, Client: r.http}
	if label != "" {
		download.Progress = r.client.Progress
	}
	return r.client.Store.Stream(ctx, download, consume)
}

func (r *Repository) url(kind, identifier string) string {
	return fmt.Sprintf("%s://%s/v2/%s/%s/%s", r.repository.Scheme(), r.repository.RegistryStr(), r.repository.RepositoryStr(), kind, identifier)
}
