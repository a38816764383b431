// Docker runs a container inside a sandbox. The image is pulled through the
// sandbox's policy, and the container's own requests are held to it too.
//
//	gondolin build docs/examples/docker/docker.yaml
//	go run ./docs/examples/docker
//
// The registry and the site are served by this program on the host's loopback
// interface, so it needs no internet.
package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/gondolin/gondolin/runtime/audit"
	"github.com/gondolin/gondolin/runtime/policy"
	"github.com/gondolin/gondolin/runtime/vm"
)

// The mount and the variable are all that a container needs to trust the gateway.
// Under emulation, dockerd's first TLS handshake can run out of time.
const script = `
docker pull "$IMAGE" || docker pull "$IMAGE"
docker run --rm -v /etc/gondolin/mitm:/etc/gondolin/mitm:ro -e SSL_CERT_FILE -e CURL_CA_BUNDLE \
	"$IMAGE" curl -sS "$SITE" https://elsewhere.test/`

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	defer cancel()

	images := httptest.NewTLSServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer images.Close()
	site := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintln(w, "Hello from the host")
	}))
	defer site.Close()

	// Both servers have one certificate, which covers these names.
	const registryName, siteName = "registry.example.com", "www.example.com"
	named := func(server *httptest.Server, host string) string {
		return strings.Replace(server.Listener.Addr().String(), "127.0.0.1", host, 1)
	}
	config := vm.Config{
		Image:   "docker",
		Env:     []string{"IMAGE=" + named(images, registryName) + "/curl", "SITE=https://" + named(site, siteName)},
		Network: policy.Network{AllowInternal: []string{named(images, registryName), named(site, siteName)}},
		Audit:   func(r audit.Record) { log.Printf("%s %s %q", r.Verdict, r.Kind, r.Host+r.Path) },
	}
	loopback := []netip.Addr{netip.MustParseAddr("127.0.0.1")}
	config.Gateway.Hosts = map[string][]netip.Addr{registryName: loopback, siteName: loopback}
	config.Gateway.ExtraRoots = append(config.Gateway.ExtraRoots, site.Certificate())

	sandbox, err := vm.Start(ctx, config)
	if err != nil {
		return err
	}
	defer sandbox.Close()
	if err := pushCurl(ctx, sandbox, images); err != nil {
		return fmt.Errorf("filling the registry: %w", err)
	}
	cmd := sandbox.Command(ctx, "sh", "-ec", script)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

// pushCurl gives the registry something to serve: an image of the guest's own curl.
func pushCurl(ctx context.Context, sandbox *vm.Sandbox, images *httptest.Server) error {
	files, err := sandbox.Command(ctx, "sh", "-c", `tar -ch /usr/bin/curl $(ldd /usr/bin/curl | grep -o '/[^ ]*')`).Output()
	if err != nil {
		return err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil })
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return err
	}
	ref, err := name.ParseReference(images.Listener.Addr().String() + "/curl")
	if err != nil {
		return err
	}
	return remote.Write(ref, image, remote.WithContext(ctx), remote.WithTransport(images.Client().Transport))
}
