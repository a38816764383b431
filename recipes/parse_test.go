package recipes

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gondolin/gondolin/cache/image"
	"github.com/gondolin/gondolin/internal/blame"
)

const everyKey = `name: tools
arch: AMD64
from: python:3.13-slim
alpine:
  version: 3.20
  mirror: https://mirror.example/alpine
  repositories: [./repo]
  keys: ./repo.rsa.pub
  packages: [bash, "curl>=8", "!wget", ./local.apk]
kernel: {source: Debian, modules: all, cmdline: quiet}
steps:
  - copy: {src: ./app, dest: /opt/app, owner: 1000:1000, mode: 0755, exclude: [.env]}
  - run: make install
    network: [files.example.com]
    secrets: [TOKEN@files.example.com]
    env: [A=b]
env: {DEBUG: 1, FLAG: no}
user: 1000
workdir: /
boot: crond
disk: {size: 8 GB, label: root, mode: COW}
`

func mustParse(t *testing.T, path, text string) *Recipe {
	t.Helper()
	r, err := Parse(path, []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func assertSameRecipe(t *testing.T, want, got *Recipe) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(Recipe{})); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

// assertLines checks that each line starts as wanted.
func assertLines(t *testing.T, got string, want ...string) {
	t.Helper()
	lines := strings.Split(got, "\n")
	for i := range lines {
		if len(lines) != len(want) || !strings.HasPrefix(lines[i], want[i]) {
			t.Errorf("got:\n%s\nwant:\n%s", got, strings.Join(want, "\n"))
			return
		}
	}
}

func TestValuesAreReadAsMeant(t *testing.T) {
	want := &Recipe{
		Name: "tools", Arch: image.AMD64, Dir: "dir",
		From: &Base{Image: "python:3.13-slim"},
		Alpine: &Alpine{
			Version: "3.20", Mirror: "https://mirror.example/alpine", Repositories: []string{"./repo"},
			Keys: []string{"./repo.rsa.pub"}, Packages: []string{"bash", "curl>=8", "!wget", "./local.apk"},
		},
		Kernel: Kernel{Source: "debian", Modules: []string{"all"}, Cmdline: "quiet"},
		Steps: []Step{
			{Copy: &Copy{Src: "./app", Dest: "/opt/app", Owner: "1000:1000", Mode: new(Mode(0o755)), Exclude: []string{".env"}}},
			{Run: "make install", Network: []string{"files.example.com"}, Secrets: []string{"TOKEN@files.example.com"}, Env: map[string]string{"A": "b"}},
		},
		Env: map[string]string{"DEBUG": "1", "FLAG": "no"}, User: "1000", Workdir: "/", Boot: []string{"crond"},
		Disk: Disk{Size: 8 << 30, Label: "root", Mode: "cow"},
	}
	got := mustParse(t, "dir/other.yaml", everyKey)
	assertSameRecipe(t, want, got)
	assertSameRecipe(t, want, mustParse(t, "dir/recipe.json", string(got.JSON())))
}

func TestDefaults(t *testing.T) {
	r := mustParse(t, ".My.Tools.yml", "from: {image: a, platform: linux/arm64/v8}\ndebian:\n")
	if r.Name != "My.Tools" || r.TargetArch() != image.ARM64 || r.Debian == nil {
		t.Errorf("name %q, arch %s, debian %v", r.Name, r.TargetArch(), r.Debian)
	}
}

func TestAVariableThatNamesItselfIsWarnedOf(t *testing.T) {
	r := mustParse(t, "r.yaml", "from: a\nenv:\n  PS1: $USER\n  PATH: /opt/bin:$PATH\n")
	assertLines(t, strings.Join(r.Warnings(), "\n"), "r.yaml:4: env.PATH: $PATH is not expanded")
}

func TestEveryFaultInOneRun(t *testing.T) {
	_, err := Parse("tools.yaml", []byte(`arch: sparc
from: {image: a, pull: alway}
alpine:
  version: latest
  pakages: [a]
  packages: bash curl
kernel: https://example.com/vmlinuz
steps:
  - copy: {src: a, mode: 0999}
  - run: a
    copy: {src: a, dest: b}
  - run: a
    secrets: [TOKEN@example.com=hunter2]
  - make
env: {"A B": c}
workdir: app
user: a
user: b
disk: {size: 8, mode: read-only}
`))
	assertLines(t, fmt.Sprint(err),
		`tools.yaml:1: arch: unknown architecture "sparc"`,
		`tools.yaml:2: from.pull: "alway" is not one of if-not-present, always, never; did you mean "always"?`,
		`tools.yaml:4: alpine.version: "latest" is not an Alpine release`,
		`tools.yaml:5: alpine.pakages: unknown key; did you mean "packages"?`,
		`tools.yaml:6: alpine.packages[0]: "bash curl" is not one name`,
		`tools.yaml:7: kernel.sha256: a kernel from a URL needs its digest`,
		`tools.yaml:9: steps[0].copy.mode: "0999" is not a mode`,
		`tools.yaml:9: steps[0].copy.dest: name the place`,
		`tools.yaml:10: steps[1]: a step has either copy or run`,
		`tools.yaml:13: steps[2].secrets[0]: a recipe is shared with its image`,
		`tools.yaml:14: steps[3]: want KEY: VALUE pairs`,
		`tools.yaml:15: env.A B: "A B" is not a variable's name`,
		`tools.yaml:16: workdir: "app" is not an absolute path`,
		`tools.yaml:18: user: the key is repeated (first on line 17)`,
		`tools.yaml:19: disk.size: 8 B is too small`,
		`tools.yaml:19: disk.mode: "read-only" is not one of cow, memory, readonly; did you mean "readonly"?`,
	)
	if strings.Contains(fmt.Sprint(err), "hunter2") {
		t.Error("the message repeats a secret's value")
	}
}

func TestRecipesWithoutARoot(t *testing.T) {
	for text, want := range map[string]string{
		"":          "r.yaml:1: the file is empty",
		"name: a":   "r.yaml:1: a recipe needs one of from, alpine and debian",
		"\nalpine:": "r.yaml:2: alpine.packages: no package is implied",
		goldenLock:  "r.yaml is a lock",
		"alpine: {packages: a}\ndebian: {packages: a}": "r.yaml:2: debian.packages: one root cannot hold both",
	} {
		_, err := Parse("r.yaml", []byte(text))
		assertLines(t, fmt.Sprint(err), want)
	}
}

func TestWhatCouldHaveNoEffectIsRefused(t *testing.T) {
	digest := strings.Repeat("a", 64)
	for text, want := range map[string]string{
		"kernel: {source: debian, sha256: " + digest + "}":    "kernel.sha256: it goes with a path or a URL",
		"kernel: {sha256: " + digest + "}":                    "kernel.sha256: it goes with a path or a URL",
		"steps: {run: a, secrets: T@a.example}":               "steps[0].secrets[0]: a step without a network cannot use a secret; add network: [a.example]",
		"steps: {run: a, network: [10.0.0.0/8, a.example/x]}": "steps[0].network[1]: write the host alone",
		`steps: {run: "tr a '\0'"}`:                           "steps[0].run: a command cannot hold a NUL",
		"boot: " + strings.Repeat("a", 128<<10):               "boot[0]: the command is longer than the limit of 128 KiB",
	} {
		_, err := Parse("r.yaml", []byte("from: a\n"+text))
		assertLines(t, fmt.Sprint(err), "r.yaml:2: "+want)
	}
}

func TestValidateNamesKeys(t *testing.T) {
	r := &Recipe{From: &Base{}, Steps: []Step{{}}}
	assertLines(t, fmt.Sprint(r.Validate()), "from.image: name an image", "steps[0]: a step needs")
}

func TestLocate(t *testing.T) {
	r, cause := mustParse(t, "tools.yaml", everyKey), errors.New("cause")
	wrapped := blame.At("alpine", fmt.Errorf("solving: %w", blame.At("alpine.packages[1]", cause)))
	err := r.Locate(errors.Join(wrapped, blame.At("kernel.sha256", cause), cause))
	assertLines(t, err.Error(), "tools.yaml:9: alpine.packages[1]: solving: cause", "tools.yaml:10: kernel.sha256: cause", "cause")
	if !errors.Is(r.Locate(wrapped), cause) {
		t.Error("the cause was lost")
	}
}

func TestJSONLeavesOutCredentials(t *testing.T) {
	r := mustParse(t, "r.yaml", `alpine: {packages: a, mirror: "https://me:hunter2@a.example/x", repositories: ["@edge https://b.example/y?key=hunter2"]}`)
	if text := string(r.JSON()); strings.Contains(text, "hunter2") || !strings.Contains(text, "@edge https://b.example/y") {
		t.Error(text)
	}
	if !strings.Contains(r.Alpine.Mirror, "hunter2") {
		t.Error("the recipe itself was changed")
	}
}

func TestStockRecipesAndStartersAreValid(t *testing.T) {
	want := []string{"alpine-base", "alpine-minimal", "chromium", "debian-lite", "docker", "node", "python"}
	if diff := cmp.Diff(want, StockNames()); diff != "" {
		t.Error(diff)
	}
	for _, name := range want {
		r, err := Stock(name)
		if err != nil {
			t.Fatal(err)
		}
		text, err := Starter(name)
		if err != nil {
			t.Fatal(err)
		}
		assertSameRecipe(t, r, mustParse(t, name+".yaml", string(text)))

		uncommented := strings.NewReplacer("\n#  ", "\n  ", "\n# ", "\n# ", "\n#", "\n").Replace(string(text))
		if steps := mustParse(t, "r.yaml", uncommented).Steps; len(steps) != 2 {
			t.Errorf("%s: the starter's examples give %d steps", name, len(steps))
		}
	}
	if _, err := Stock("pyhton"); err == nil || !strings.Contains(err.Error(), `did you mean "python"?`) {
		t.Errorf("a misspelt name gave %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(everyKey)
	f.Add(`{"distro": "alpine", "postBuild": {"copy": [{"src": "a"}], "commands": ["a"]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "rootfsInitExtra") {
			return // it names a file of the host
		}
		r, err := Parse("r.yaml", []byte(text))
		if err != nil {
			return
		}
		if err := r.Validate(); err != nil {
			t.Fatalf("Parse accepted an invalid recipe: %v", err)
		}
		if _, err := Parse("r.json", r.JSON()); err != nil {
			t.Fatalf("the recipe's JSON does not read back: %v", err)
		}
	})
}
