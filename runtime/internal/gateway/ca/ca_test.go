package ca

import (
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func open(t *testing.T, dir string) *Authority {
	authority, err := Open(dir)
	if err != nil {
		t.Error(err)
		return &Authority{}
	}
	return authority
}

func TestRacingOpensAgreeOnOnePrivateKey(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	certificates := make([]string, 8)
	var opening sync.WaitGroup
	for i := range certificates {
		opening.Go(func() { certificates[i] = string(open(t, dir).PEM()) })
	}
	opening.Wait()
	for _, certificate := range certificates {
		if certificate != certificates[0] || strings.Contains(certificate, "KEY-----") {
			t.Fatalf("got\n%s\nand\n%s", certificates[0], certificate)
		}
	}
	entries, _ := os.ReadDir(dir)
	if info, err := os.Stat(filepath.Join(dir, "authority-v1.pem")); err != nil || info.Mode() != 0o600 || len(entries) != 1 {
		t.Errorf("the folder holds %v; the key: %v, %v", entries, info, err)
	}
}

func TestExposedOrDamagedFileIsRefused(t *testing.T) {
	dir := t.TempDir()
	certificate, path := open(t, dir).PEM(), filepath.Join(dir, fileName)
	refused := func(change error, want string) {
		t.Helper()
		if _, err := Open(dir); change != nil || err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v (%v), want %q", err, change, want)
		}
	}
	refused(os.Chmod(path, 0o640), "other users")
	_ = os.Chmod(path, 0o600)
	refused(os.WriteFile(path, certificate, 0o600), "damaged")
	refused(os.WriteFile(path, nil, 0o600), "damaged")
}

func TestLeavesVerifyAndAreBounded(t *testing.T) {
	authority, roots := open(t, ""), x509.NewCertPool()
	roots.AppendCertsFromPEM(authority.PEM())
	hosts := []string{"192.0.2.1", "2001:db8::1", strings.Repeat("long.", 20) + "test"}
	for i := range maxLeaves {
		hosts = append(hosts, fmt.Sprintf("host%d.test", i))
	}
	for _, host := range hosts {
		leaf, err := authority.Leaf(host)
		if err == nil {
			_, err = leaf.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots})
		}
		if again, _ := authority.Leaf(host); err != nil || again != leaf || len(authority.leaves) > maxLeaves {
			t.Fatalf("%s: %v; cached %v, among %d", host, err, again == leaf, len(authority.leaves))
		}
	}
}
