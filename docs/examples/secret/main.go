// Secret lets curl in a sandbox use a token that the sandbox never sees.
//
//	gondolin build debian-lite
//	go run ./docs/examples/secret debian-lite
//
// The image needs sh and curl. The API is a server on loopback, so the example
// contacts no one.
package main

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"

	"github.com/gondolin/gondolin/runtime/network"
	"github.com/gondolin/gondolin/runtime/policy"
	"github.com/gondolin/gondolin/runtime/vm"
)

const script = `
echo "the guest holds $TOKEN"
curl -sS -H "Authorization: Bearer $TOKEN" "https://example.com:$PORT/user"
curl -sS -H "Authorization: Bearer $TOKEN" "https://elsewhere.test/"
`

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: secret IMAGE")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, image string) error {
	token := rand.Text()
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "the server got the real token:", r.Header.Get("Authorization") == "Bearer "+token)
	}))
	defer api.Close()
	address := netip.MustParseAddrPort(api.Listener.Addr().String())

	sandbox, err := vm.Start(ctx, vm.Config{
		Image: image,
		Env:   []string{fmt.Sprint("PORT=", address.Port())},
		// For a public API, Allow and Secrets are all that it takes.
		Network: policy.Network{
			AllowInternal: []string{"example.com"},
			Secrets:       []policy.Secret{{Name: "TOKEN", Hosts: []string{"example.com"}, Value: token}},
		},
		Gateway: network.Options{
			Hosts:      map[string][]netip.Addr{"example.com": {address.Addr()}},
			ExtraRoots: []*x509.Certificate{api.Certificate()},
		},
	})
	if err != nil {
		return err
	}
	defer sandbox.Close()

	command := sandbox.Command(ctx, "sh", "-ec", script)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	return command.Run()
}
