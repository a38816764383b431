package cache

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/gondolin/gondolin/internal/filelock"
)

const guardFile = "gc.lock"

// beginLease creates the file whose lock shows that this Store is alive.
func (s *Store) beginLease() (err error) {
	id := strings.ToLower(rand.Text()[:16])
	if s.lease, err = filelock.Wait(context.Background(), s.path(leasesDir, id)); err != nil {
		return err
	}
	s.scratch = s.path(tempDir, id)
	if s.guard, err = os.OpenFile(s.path(guardFile), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		s.lease.Release()
	}
	return err
}

// needScratch makes the folder for temporary files. Open does not, so that a
// store on a disk without one free block can still be opened and collected.
func (s *Store) needScratch() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return s.closedError()
	}
	return os.MkdirAll(s.scratch, 0o700)
}

func (s *Store) createTemp() (file *os.File, err error) {
	if err = s.needScratch(); err == nil {
		file, err = os.CreateTemp(s.scratch, "")
	}
	return file, s.explain(err)
}

func (s *Store) closedError() error {
	return fmt.Errorf("use the store in %s: %w", s.dir, fs.ErrClosed)
}

// Lease keeps a blob from collection until the Store is closed, whether or not
// it exists yet. Blobs that the Store hands out are leased already.
func (s *Store) Lease(digest Digest) error {
	// Collection chooses and removes its victims under the guard, so once we
	// return the blob is either gone already or safe.
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return s.closedError()
	}
	if s.leased[digest] {
		return nil
	}
	if err := filelock.Flock(s.guard, syscall.LOCK_SH); err != nil {
		return err
	}
	// The leading newline ends whatever a full disk cut short.
	_, err := s.lease.WriteString("\n" + digest.Hex())
	err = errors.Join(err, filelock.Flock(s.guard, syscall.LOCK_UN))
	s.leased[digest] = err == nil
	return s.explain(err)
}

// clearLeftovers removes the leases, locks and temporary files of dead
// processes. What it cannot remove is tried again at the next Open.
func (s *Store) clearLeftovers() {
	for _, sub := range []string{tempDir, leasesDir} {
		entries, _ := os.ReadDir(s.path(sub))
		for _, entry := range entries {
			if lease, err := filelock.Try(s.path(leasesDir, entry.Name())); err == nil {
				_ = os.RemoveAll(s.path(tempDir, entry.Name()))
				lease.Release()
			}
		}
	}
	entries, _ := os.ReadDir(s.path(locksDir))
	for _, entry := range entries {
		if lock, err := filelock.Try(s.path(locksDir, entry.Name())); err == nil {
			lock.Release()
		}
	}
}
