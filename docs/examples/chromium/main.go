// Chromium drives a headless browser inside a sandbox from the host, over its
// DevTools port through ingress, and saves a screenshot.
//
//	gondolin build docs/examples/chromium/chromium.yaml
//	go run ./docs/examples/chromium [-o FILE] [URL]
//
// The browser can reach only the URL's host. Without a URL it shows a page that
// this program serves on the host's loopback interface.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/gondolin/gondolin/runtime/policy"
	"github.com/gondolin/gondolin/runtime/vm"
)

const devToolsPort = 9222

// The VM takes the place of Chromium's own sandbox, which refuses to run as root.
func browserArgs(origin string) []string {
	return []string{
		"--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--disable-background-networking",
		"--user-data-dir=/tmp/profile", "--window-size=800,600",
		fmt.Sprint("--remote-debugging-port=", devToolsPort), "--remote-allow-origins=" + origin, "about:blank",
	}
}

func main() {
	output := flag.String("o", "screenshot.png", "the file to write")
	flag.Parse()
	if err := run(flag.Arg(0), *output); err != nil {
		log.Fatal(err)
	}
}

func run(page, output string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	defer cancel()

	config := vm.Config{Image: "chromium", Memory: 2 << 30}
	if page == "" {
		site := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = fmt.Fprint(w, `<h1>Hello from the host</h1><script>document.write(navigator.userAgent)</script>`)
		}))
		defer site.Close()
		page = serveAs(site, &config)
	} else if target, err := url.Parse(page); err == nil && target.Host != "" {
		config.Network = policy.Network{Allow: []string{target.Host}}
	} else {
		return fmt.Errorf("%q is not a URL such as https://example.com/", page)
	}

	sandbox, err := vm.Start(ctx, config)
	if err != nil {
		return err
	}
	defer sandbox.Close()
	gateway, err := sandbox.ListenHTTP(ctx, vm.IngressConfig{Routes: []vm.Route{{Prefix: "/", Port: devToolsPort}}})
	if err != nil {
		return err
	}
	ctx, died := context.WithCancelCause(ctx)
	defer died(nil)
	go func() {
		out, err := sandbox.Command(ctx, "chromium", browserArgs(gateway.URL())...).CombinedOutput()
		died(errors.Join(err, fmt.Errorf("the browser has ended after printing %q", out)))
	}()

	address, err := awaitTab(ctx, gateway.URL())
	if err != nil {
		return err
	}
	picture, err := screenshot(ctx, address, gateway.URL(), page)
	if err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	log.Printf("saving %s as %s", page, output)
	return os.WriteFile(output, picture, 0o644)
}

// serveAs lets the guest reach the site under a name that its certificate has.
func serveAs(site *httptest.Server, config *vm.Config) (page string) {
	const name = "example.com"
	address := strings.Replace(site.Listener.Addr().String(), "127.0.0.1", name, 1)
	config.Network.AllowInternal = []string{address}
	config.Gateway.Hosts = map[string][]netip.Addr{name: {netip.MustParseAddr("127.0.0.1")}}
	config.Gateway.ExtraRoots = append(config.Gateway.ExtraRoots, site.Certificate())
	return "https://" + address
}

// awaitTab returns the WebSocket address of the browser's first tab. Until the
// browser listens, the gateway answers 502.
func awaitTab(ctx context.Context, gateway string) (string, error) {
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		response, err := http.Get(gateway + "/json/list")
		if err != nil {
			return "", err
		}
		var targets []struct{ Type, WebSocketDebuggerURL string }
		_ = json.NewDecoder(response.Body).Decode(&targets)
		response.Body.Close()
		for _, target := range targets {
			// The guest wrote this address, so it must not lead anywhere else.
			if target.Type == "page" && strings.HasPrefix(target.WebSocketDebuggerURL, "ws"+strings.TrimPrefix(gateway, "http")+"/") {
				return target.WebSocketDebuggerURL, nil
			}
		}
	}
	return "", context.Cause(ctx)
}
