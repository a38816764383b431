// Package registry reaches OCI registries as Docker and Podman are set up to:
// it expands short names, walks mirrors, and tries the user's credentials.
package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/fetch"
)

// Client holds what every conversation with a registry needs.
type Client struct {
	Store    *cache.Store
	Progress cache.Progress
	// ConfFile is a registries.conf; empty means the standard places.
	ConfFile  string
	AuthFiles []string
	CertDirs  []string
	// Transport is cloned for each registry; nil means http.DefaultTransport.
	Transport *http.Transport
}

// Pull calls use with one place after another that may hold ref, until it
// succeeds: each expansion of a short name, and for each its mirrors first.
func (c Client) Pull(ctx context.Context, ref string, use func(*Repository) error) error {
	names, err := c.expand(ref)
	if err != nil {
		return err
	}
	var failures []error
	for _, name := range names {
		endpoints, err := c.pullEndpoints(name)
		if err != nil {
			failures = append(failures, err)
		}
		for _, at := range endpoints {
			err := c.withCredentials(ctx, at, transport.PullScope, use)
			if err == nil || ctx.Err() != nil || errors.Is(err, syscall.ENOSPC) {
				return err
			}
			if len(names) > 1 || at.location.String() != name.String() || len(endpoints) > 1 {
				err = fmt.Errorf("at %s: %w", at.location, err)
			}
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

// Push calls use with the repository that ref names, opened for writing.
func (c Client) Push(ctx context.Context, ref string, use func(*Repository) error) error {
	at, err := c.pushEndpoint(ref)
	if err != nil {
		return err
	}
	return c.withCredentials(ctx, at, transport.PushScope, use)
}

// withCredentials goes on to the next login for as long as access is denied.
func (c Client) withCredentials(ctx context.Context, at endpoint, scope string, use func(*Repository) error) error {
	base, err := c.newTransport(at)
	if err != nil {
		return err
	}
	defer base.CloseIdleConnections()
	var tried []string
	var refusal error
	for login := range c.logins(at.location) {
		tried = append(tried, login.description)
		if login.auth == nil {
			continue
		}
		repository, err := c.connect(ctx, at, base, login.auth, scope)
		if err == nil {
			err = use(repository)
		}
		status := statusOf(err)
		if status != http.StatusUnauthorized && status != http.StatusForbidden {
			return c.explain(at, err)
		}
		// Only the status is kept: a server's own words could echo what we sent.
		refusal = &fetch.StatusError{Code: status}
	}
	host := reference.Domain(at.location)
	return fmt.Errorf("access to %s was denied: %w; tried %s; check the name, or run `docker login %s` or `podman login %s`",
		at.location.Name(), refusal, strings.Join(tried, ", then "), host, host)
}

func statusOf(err error) int {
	if refused, ok := errors.AsType[*fetch.StatusError](err); ok {
		return refused.Code
	}
	if refused, ok := errors.AsType[*transport.Error](err); ok {
		return refused.StatusCode
	}
	return 0
}
