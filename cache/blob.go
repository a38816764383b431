package cache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/gondolin/gondolin/internal/fetch"
)

// ErrNotFound is matched by errors about a blob or action that the store lacks,
// or that was damaged and has been set aside.
var ErrNotFound = errors.New("not in the store")

// Blob is a verified, read-only file in the store. Its Path is valid until the
// [Store] that returned it is closed.
type Blob struct {
	Digest Digest `json:"digest"`
	Size   int64  `json:"size"`
	Path   string `json:"-"`
}

// Bytes returns the blob's content.
func (b Blob) Bytes() ([]byte, error) { return os.ReadFile(b.Path) }

// Get verifies and leases a blob. The file is hashed only if it has been touched
// since it was last hashed. A damaged blob is set aside, so that the caller
// fetches or builds it again as if it were missing.
func (s *Store) Get(digest Digest) (Blob, error) {
	blob, err := s.get(digest)
	if err == nil {
		s.noteInput(blob)
	}
	return blob, err
}

// get is Get for the store's own purposes, which [Store.Used] does not report.
func (s *Store) get(digest Digest) (Blob, error) {
	if err := s.Lease(digest); err != nil {
		return Blob{}, err
	}
	return s.check(context.Background(), digest, false)
}

// Has reports whether a blob is present, without verifying or leasing it.
func (s *Store) Has(digest Digest) bool {
	_, err := os.Stat(s.blobPath(digest))
	return err == nil
}

// Put stores everything that r yields.
func (s *Store) Put(ctx context.Context, r io.Reader) (Blob, error) {
	w, err := s.Create()
	if err != nil {
		return Blob{}, err
	}
	defer w.abort()
	if _, err := w.ReadFrom(fetch.Cancellable(ctx, r)); err != nil {
		return Blob{}, err
	}
	return w.Commit()
}

// PutBytes stores data, writing nothing if the store has it already.
func (s *Store) PutBytes(data []byte) (Blob, error) {
	if blob, err := s.get(DigestOf(data)); !errors.Is(err, ErrNotFound) {
		return blob, err
	}
	w, err := s.Create()
	if err != nil {
		return Blob{}, err
	}
	defer w.abort()
	if _, err := w.Write(data); err != nil {
		return Blob{}, err
	}
	return w.Commit()
}

func (s *Store) blobPath(digest Digest) string { return s.path(blobsDir, digest.Hex()) }

// check verifies a blob, by its stamp unless rehash is set.
func (s *Store) check(ctx context.Context, digest Digest, rehash bool) (Blob, error) {
	path := s.blobPath(digest)
	found, err := s.identify(ctx, path, s.blobStamp(digest), rehash)
	if errors.Is(err, fs.ErrNotExist) {
		return Blob{}, fmt.Errorf("blob %s is %w", digest, ErrNotFound)
	}
	if err != nil {
		return Blob{}, fmt.Errorf("verify blob %s: %w", digest, err)
	}
	if found.Digest != digest {
		// Another process may have put a sound copy in its place meanwhile.
		if now, err := statPath(path); err == nil && now.Inode != found.Inode {
			return s.check(ctx, digest, rehash)
		}
		aside := s.path(damagedDir, digest.Hex())
		if err := os.Rename(path, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Blob{}, fmt.Errorf("set aside the damaged blob %s: %w", digest, err)
		}
		_ = os.Remove(s.blobStamp(digest))
		s.log().Warn("set aside a damaged blob", "path", aside)
		return Blob{}, &damagedError{&MismatchError{Name: "blob", Want: digest, Got: found.Digest}}
	}
	return Blob{Digest: digest, Size: found.Size, Path: path}, nil
}

// MismatchError reports bytes that do not have the digest they should have.
type MismatchError struct {
	Name      string
	Want, Got Digest
}

func (e *MismatchError) Error() string {
	return fmt.Sprintf("%s has the wrong digest: want %s, got %s", e.Name, e.Want, e.Got)
}

type damagedError struct{ mismatch *MismatchError }

func (e *damagedError) Error() string {
	return fmt.Sprintf("blob %s was damaged (its bytes hash to %s) and has been set aside", e.mismatch.Want, e.mismatch.Got)
}

func (e *damagedError) Unwrap() []error { return []error{ErrNotFound, e.mismatch} }
