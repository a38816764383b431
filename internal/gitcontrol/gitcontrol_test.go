package gitcontrol

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/fstest"
)

func TestFind(t *testing.T) {
	root := t.TempDir()
	files := fstest.MapFS{}
	for _, name := range []string{
		".git/worktrees/fix/HEAD", ".git/modules/libs/a/HEAD", ".git/modules/libs/a/modules/b/HEAD", "libs/a/.git",
		"one/two/three/.git/HEAD", "one/two/three/four/.git/HEAD", "node_modules/x/.git/HEAD", "plain/file",
	} {
		files[name] = &fstest.MapFile{}
	}
	if err := os.CopyFS(root, files); err != nil {
		t.Fatal(err)
	}
	found := Find(root)
	for name, want := range map[string]bool{
		".git/hooks": true, ".git/config": true, ".git/commondir": true, ".git/worktrees/fix/commondir": true,
		".git/modules/libs/a/config": true, ".git/modules/libs/a/modules/b/hooks": true, "libs/a/.git": true,
		"one/two/three/.git/hooks": true, "one/two/three/four/.git/hooks": false, "node_modules/x/.git/hooks": false,
		"plain/.git/hooks": false, ".git": false,
	} {
		if got := slices.Contains(found, filepath.Join(root, name)); got != want {
			t.Errorf("%s: found is %t", name, got)
		}
	}
	if dir := filepath.Join(root, ".git"); !slices.Contains(Find(dir), filepath.Join(dir, "hooks")) {
		t.Errorf("in a git directory itself: %q", Find(dir))
	}
}
