package install

import (
	"archive/tar"
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"

	"github.com/gondolin/gondolin/build/fstree"
)

const sampleDatabase = `C:Q1oLisfZGMCPUKyVfkRHKxsHWJ/Fg=
P:tool
V:1.2-r3
x:a newer apk's field
F:
R:top
F:usr
M:1:2:2750
R:tool
a:0:0:4755:Q1pcfTfDNEbNKQc2s1tia7da05M8Q=
Z:Q1pcfTfDNEbNKQc2s1tia7da05M8Q=

`

func rewrite(text string) (string, error) {
	tree := fstree.New()
	if err := tree.WriteFile(installedPath, []byte(text), 0o644); err != nil {
		return "", err
	}
	db, err := ReadDatabase(tree)
	if err == nil {
		err = db.write(tree)
	}
	written, readErr := tree.ReadFile(installedPath)
	return string(written), errors.Join(err, readErr)
}

func TestDatabaseSurvivesUnchanged(t *testing.T) {
	if got, err := rewrite(sampleDatabase); err != nil || got != sampleDatabase {
		t.Errorf("got %v:\n%s", err, got)
	}
	for damage, want := range map[string]string{"R:early\n": "belongs to no file", "F:a\nM:root\n": "not UID:GID:MODE"} {
		if _, err := rewrite("P:a\nV:1\n" + damage); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v; want %q", damage, err, want)
		}
	}
}

// Version 3 of apk compresses the scripts and spells checksums in hex.
func TestDatabaseOfNewerAPK(t *testing.T) {
	const checksum = "X1a0b8ac7d918c08f50ac957e44472b1b07589fc58"
	var scripts bytes.Buffer
	compressed := gzip.NewWriter(&scripts)
	entries := tar.NewWriter(compressed)
	tree := fstree.New()
	err := errors.Join(
		entries.WriteHeader(&tar.Header{Name: "tool-1.2-r3." + checksum + ".trigger"}), entries.Close(), compressed.Close(),
		tree.WriteFile(compressedScriptsPath, scripts.Bytes(), 0o644),
		tree.WriteFile(installedPath, []byte(sampleDatabase), 0o644),
		tree.WriteFile(triggersPath, []byte(checksum+" /bin /usr/*\n"), 0o644),
	)
	db, readErr := ReadDatabase(tree)
	if err := errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	if p := db.find("tool"); len(p.scripts) != 1 || p.scripts[0].Kind != "trigger" || len(p.Triggers) != 2 {
		t.Errorf("got the scripts %q and the triggers %q", p.scripts, p.Triggers)
	}
}

func FuzzDatabase(f *testing.F) {
	f.Add(sampleDatabase)
	f.Fuzz(func(t *testing.T, text string) {
		once, err := rewrite(text)
		if err != nil {
			return
		}
		if twice, err := rewrite(once); err != nil || twice != once {
			t.Errorf("%q became %q and then %q: %v", text, once, twice, err)
		}
	})
}
