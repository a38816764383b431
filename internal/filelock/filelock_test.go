package filelock

import (
	"errors"
	"path/filepath"
	"syscall"
	"testing"
)

func TestClosingFreesALockThatAChildStillShares(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	lock, err := Try(path)
	if err != nil {
		t.Fatal(err)
	}
	inherited, err := syscall.Dup(int(lock.Fd()))
	if err != nil {
		t.Fatal(err)
	}
	defer syscall.Close(inherited)
	if _, err := Try(path); !errors.Is(err, ErrHeld) {
		t.Fatalf("a second holder got %v", err)
	}
	lock.Close()
	if lock, err = Try(path); err != nil {
		t.Fatal(err)
	}
	lock.Release()
}
