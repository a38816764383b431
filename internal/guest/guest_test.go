package guest

import (
	"bytes"
	"debug/elf"
	"errors"
	"strings"
	"testing"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/cache/image"
)

func TestTheAgentIsCompiledOnceAndAlwaysAlike(t *testing.T) {
	store, err := cache.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	cfg := Config{Store: store, Arch: image.HostArch()}
	agent, err := Agent(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	file, err := elf.Open(agent.Path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if file.Section(".interp") != nil {
		t.Error("the agent needs a dynamic loader")
	}

	for name, value := range map[string]string{"GOFLAGS": "-gcflags=-N -tags=other", "CGO_ENABLED": "1", "GOAMD64": "v3", "GOOS": "plan9", "GOEXPERIMENT": "fieldtrack"} {
		t.Setenv(name, value)
	}
	again, err := Compile(t.Context(), t.TempDir(), cfg.Arch, true)
	if err != nil || cache.DigestOf(again) != agent.Digest {
		t.Errorf("another folder and other Go settings gave other bytes, or failed: %v", err)
	}

	t.Setenv("PATH", "")
	if cached, err := Agent(t.Context(), cfg); err != nil || cached != agent {
		t.Errorf("a second call, without Go, gave %v, %v", cached, err)
	}
	if _, err := Compile(t.Context(), t.TempDir(), cfg.Arch, true); !errors.Is(err, errNoCompiler) {
		t.Errorf("compiling without Go gave %v", err)
	}
}

func TestTestsAreNoPartOfTheAgent(t *testing.T) {
	for _, file := range sourceFiles() {
		if strings.Contains(file.name, "testdata/") || bytes.Contains(file.data, []byte("\t\"testing\"\n")) {
			t.Errorf("%s counts towards the agent's fingerprint", file.name)
		}
	}
}
