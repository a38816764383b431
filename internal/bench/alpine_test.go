package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gondolin/gondolin/alpine"
	"github.com/gondolin/gondolin/build"
	"github.com/gondolin/gondolin/build/stepvm"
	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/apktest"
	"github.com/gondolin/gondolin/internal/testenv"
	"github.com/gondolin/gondolin/internal/vmtest"
	"github.com/gondolin/gondolin/recipes"
)

// Both sides verify and read the two indexes anew each time; ours with an empty store.
func BenchmarkAlpineResolve(b *testing.B) {
	apk, keys := apktest.RealAPK(b), testenv.Data(b, "alpine", "keys")
	main, community := testenv.Data(b, "alpine", "indexes", "v3.19-main"), testenv.Data(b, "alpine", "indexes", "v3.19-community")
	spec := recipes.Alpine{Repositories: []string{main, community}, Keys: []string{keys}, Packages: []string{"chromium", "nodejs"}}
	compareWithAPK(b, 9, func() time.Duration {
		home, start := b.TempDir(), time.Now()
		store, err := cache.Open(home)
		mustAlpine(b, err)
		defer store.Close()
		_, err = alpine.Resolve(b.Context(), alpine.Config{Store: store, Arch: image.AMD64}, spec, nil)
		mustAlpine(b, err)
		return time.Since(start)
	}, func() time.Duration {
		args := []string{"add", "--simulate", "--root", apktest.EmptyRoot(b), "--keys-dir", keys, "--repository", main, "--repository", community}
		return timeAlpineCommands(b, exec.Command(apk, append(args, spec.Packages...)...))
	})
}

// Forty packages to a qcow2. We download them from loopback into a home that has
// only the kernel and the agent; apk, whose network is off, reads their folder.
func BenchmarkAlpineBuild(b *testing.B) {
	world := []string{"alpine-base", "openssh", "doas", "tzdata", "openssl", "yaml"}
	apk, repo, gondolin := apktest.RealAPK(b), testenv.Data(b, "alpine", "repos", "v3.19.1"), vmtest.Gondolin(b)
	if os.Geteuid() != 0 {
		testenv.Unavailable(b, "the real apk needs root")
	}
	server := httptest.NewServer(http.FileServer(http.Dir(repo)))
	defer server.Close()
	recipe := filepath.Join(b.TempDir(), "forty.yaml")
	text := fmt.Sprintf("kernel: debian\nalpine: {repositories: [%q], packages: [%s]}\n", server.URL, strings.Join(world, ", "))
	mustAlpine(b, os.WriteFile(recipe, []byte(text), 0o644))
	warmHome := func() string {
		home := vmtest.FreshHome(b)
		vmtest.Warm(b, home)
		return home
	}
	scripts := cachedScripts(b, warmHome(), recipe)

	baseline := func() time.Duration {
		dir := b.TempDir()
		root, raw := filepath.Join(dir, "root"), filepath.Join(dir, "raw")
		mustAlpine(b, os.Mkdir(root, 0o755))
		return timeAlpineCommands(b,
			exec.Command(apk, slices.Concat([]string{"add", "--initdb", "--root", root, "--keys-dir", testenv.Data(b, "alpine", "keys"), "--repository", repo}, world)...),
			exec.Command(testenv.Tool(b, "mke2fs"), "-q", "-t", "ext4", "-d", root, raw, "8G"),
			exec.Command(testenv.Tool(b, "qemu-img"), "convert", "-f", "raw", "-O", "qcow2", raw, filepath.Join(dir, "qcow2")))
	}
	ours := func(known []cache.Action) func() time.Duration {
		return func() time.Duration {
			home := warmHome()
			recordActions(b, home, known)
			cmd := exec.Command(gondolin, "build", recipe)
			cmd.Env = append(os.Environ(), "GONDOLIN_HOME="+home)
			return timeAlpineCommands(b, cmd)
		}
	}
	b.Run("scripts-cached", func(b *testing.B) { compareWithAPK(b, 7, ours(scripts), baseline) })
	b.Run("scripts-run", func(b *testing.B) { compareWithAPK(b, 3, ours(nil), baseline) })
}

// cachedScripts builds a recipe, and returns what its scripts left in the store.
func cachedScripts(b *testing.B, home, recipe string) []cache.Action {
	store, err := cache.Open(home)
	mustAlpine(b, err)
	b.Cleanup(func() { mustAlpine(b, store.Close()) })
	target, err := build.Find(store, recipe)
	mustAlpine(b, err)
	runner := stepvm.New(stepvm.Config{Store: store})
	defer runner.Close()
	_, err = target.Build(b.Context(), build.Config{Store: store, Runner: runner})
	mustAlpine(b, err)
	actions, _ := store.Used()
	return slices.DeleteFunc(actions, func(a cache.Action) bool { return !strings.HasPrefix(a.Key.Kind, "step/") })
}

func recordActions(b *testing.B, home string, actions []cache.Action) {
	store, err := cache.Open(home)
	mustAlpine(b, err)
	defer store.Close()
	for _, action := range actions {
		for _, blob := range action.Blobs {
			_, err := store.Download(b.Context(), cache.Download{URL: blob.Path, Digest: blob.Digest})
			mustAlpine(b, err)
		}
		mustAlpine(b, store.Record(action.Key, action.Blobs...))
	}
}

func compareWithAPK(b *testing.B, rounds int, ours, baseline func() time.Duration) {
	medians := inTurn(rounds, ours, baseline)
	reportRatio(b, medians[0], medians[1])
}

func timeAlpineCommands(b *testing.B, commands ...*exec.Cmd) time.Duration {
	return elapsed(func() {
		for _, cmd := range commands {
			if out, err := cmd.CombinedOutput(); err != nil {
				b.Fatalf("%s: %v\n%s", cmd, err, out)
			}
		}
	})
}

func mustAlpine(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
