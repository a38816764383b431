// Package inguest holds tests that run inside a guest, on the mount at $MOUNT.
package inguest

import (
	"os"
	"testing"

	"github.com/gondolin/gondolin/runtime/vfs"
	"github.com/gondolin/gondolin/runtime/vfs/vfstest"
)

func newDir(t *testing.T, parent string) string {
	dir, err := os.MkdirTemp(parent, "")
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestConformance(t *testing.T) {
	vfstest.Run(t, func(t *testing.T) vfs.Provider {
		files, err := vfs.Host(newDir(t, os.Getenv("MOUNT")))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = files.Close() })
		return files
	})
}
