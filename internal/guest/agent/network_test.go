//go:build linux

package agent

import (
	"strings"
	"testing"
	"unsafe"

	"github.com/gondolin/gondolin/internal/guest/wire"
)

func TestGitCredentials(t *testing.T) {
	known := string(formatCredentials([]wire.Credential{
		{Host: "*.example.com", Placeholder: "wild"},
		{Host: "git.example.com", Port: 443, Placeholder: "exact"},
	}))
	for question, want := range map[string]string{
		"protocol=https\nhost=Git.Example.com\n":             "username=x-access-token\npassword=exact\n",
		"protocol=https\nhost=git.example.com:8443\n":        "username=x-access-token\npassword=wild\n",
		"protocol=https\nhost=a.example.com\nusername=kim\n": "username=kim\npassword=wild\n",
		"protocol=https\nhost=example.org\n":                 "",
		"":                                                   "",
	} {
		if got := answerGit(strings.NewReader(question), known); got != want {
			t.Errorf("%q: got %q, want %q", question, got, want)
		}
	}
}

func TestParseSocket(t *testing.T) {
	want := wire.Connection{GuestPort: 40000, RemoteIP: [4]byte{198, 18, 0, 7}, RemotePort: 443}
	const rest = " 01 00000000:00000000 00:00000000 00000000 0 0 4711 1"
	for line, wanted := range map[string]bool{
		"0: 037FA8C0:9C40 070012C6:01BB" + rest:                                                    true,
		"0: 0000000000000000FFFF0000037FA8C0:9C40 0000000000000000FFFF0000070012C6:01BB" + rest:    true,
		"0: 0100007F:9C40 0100007F:01BB" + rest:                                                    false,
		"0: 037FA8C0:9C40 00000000:0000" + rest:                                                    false,
		"sl local_address rem_address st tx_queue rx_queue tr tm->when retrnsmt uid timeout inode": false,
	} {
		if got, inode, ok := parseSocket(line); ok != wanted || ok && (got != want || inode != "4711") {
			t.Errorf("%q: got %v, %q, %v", line, got, inode, ok)
		}
	}
}

func TestIoctlStructuresHaveTheKernelsSizes(t *testing.T) {
	if route, arp := unsafe.Sizeof(routeEntry{}), unsafe.Sizeof(arpRequest{}); route != 120 || arp != 68 {
		t.Errorf("rtentry has %d bytes and arpreq %d, want 120 and 68", route, arp)
	}
}
