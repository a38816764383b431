package cache

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gondolin/gondolin/internal/fetch"
	"github.com/gondolin/gondolin/internal/versioned"
)

const (
	// clockTick bounds how long a kernel gives every change the same ctime.
	clockTick = 20 * time.Millisecond
	// coarseTick is the same for file systems that keep only whole seconds.
	coarseTick = 2 * time.Second
	// writebackDelay bounds how long written bytes may be in memory only.
	writebackDelay = 5 * time.Minute
	// useGranularity is how stale a blob's time of last use may be.
	useGranularity = time.Minute
)

// fileState is what changes whenever a file's content does.
type fileState struct {
	Inode uint64 `json:"inode"`
	Size  int64  `json:"size"`
	Mtime int64  `json:"mtime"`
	Ctime int64  `json:"ctime"`
}

// A stamp says that a file in a certain state had a certain digest. The stamp's
// own mtime is when the file was last used.
type stamp struct {
	Version int `json:"version"`
	fileState
	Digest Digest `json:"digest"`
	// Boot limits the stamp of a freshly written file to this boot of the host.
	// A power cut can lose unflushed bytes and keep the inode; hashing once more
	// after a restart catches that, and spares every write an fsync.
	Boot string `json:"boot,omitempty"`
}

var bootID = sync.OnceValue(readBootID)

// HashFile returns the digest and size of a regular file anywhere on the host,
// which may be read-only. The file is read once; afterwards the answer is
// remembered for as long as its inode, size, mtime and ctime hold. The result's
// Path is the file's own absolute path: nothing is copied or leased.
func (s *Store) HashFile(ctx context.Context, path string) (Blob, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return Blob{}, err
	}
	found, err := s.identify(ctx, path, s.fileStamp(path), false)
	return Blob{Digest: found.Digest, Size: found.Size, Path: path}, err
}

// VerifyFile is [Store.HashFile] for a file whose digest is known. Other bytes
// give a [*MismatchError].
func (s *Store) VerifyFile(ctx context.Context, path string, want Digest) (Blob, error) {
	blob, err := s.HashFile(ctx, path)
	if err == nil && blob.Digest != want {
		return Blob{}, &MismatchError{Name: path, Want: want, Got: blob.Digest}
	}
	return blob, err
}

// RememberFile spares [Store.HashFile] the reading of a file that the caller has
// just written, and put at its final path, from bytes of a known digest.
func (s *Store) RememberFile(path string, digest Digest) {
	path, err := filepath.Abs(path)
	if err != nil {
		return
	}
	if state, err := statPath(path); err == nil && awaitTick(state.Ctime) {
		s.writeStamp(s.fileStamp(path), stamp{fileState: state, Digest: digest})
	}
}

// ForgetFile makes the next [Store.HashFile] of a file read it, which also finds
// damage that the file system did not notice.
func (s *Store) ForgetFile(path string) {
	if path, err := filepath.Abs(path); err == nil {
		_ = os.Remove(s.fileStamp(path))
	}
}

func (s *Store) blobStamp(digest Digest) string { return s.path(stampsDir, digest.Hex()) }

const fileStampPrefix = "file-"

func (s *Store) fileStamp(absPath string) string {
	return s.path(stampsDir, fileStampPrefix+DigestOf([]byte(absPath)).Hex())
}

// identify returns a file's digest, from its stamp if that still holds.
func (s *Store) identify(ctx context.Context, path, stampPath string, rehash bool) (stamp, error) {
	if known, ok := trustedStamp(path, stampPath); ok && !rehash {
		return known, nil
	}
	return s.readStamped(ctx, path, stampPath, func(r io.Reader) (Digest, error) {
		hash := sha256.New()
		_, err := io.CopyBuffer(hash, r, make([]byte, chunkSize))
		return Digest(hash.Sum(nil)), err
	})
}

func trustedStamp(path, stampPath string) (stamp, bool) {
	var known stamp
	now, err := statPath(path)
	if err != nil || versioned.Read(stampPath, formatVersion, &known) != nil ||
		known.fileState != now || known.Boot != "" && known.Boot != bootID() {
		return stamp{}, false
	}
	markUsed(stampPath)
	return known, true
}

func markUsed(path string) {
	if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > useGranularity {
		_ = os.Chtimes(path, time.Time{}, time.Now())
	}
}

// readStamped lets digestOf read a file, and stamps the file with its answer.
func (s *Store) readStamped(ctx context.Context, path, stampPath string, digestOf func(io.Reader) (Digest, error)) (stamp, error) {
	// A file's ctime also moves when it is renamed or linked, so try again.
	for range 3 {
		found, steady, err := s.readOnce(ctx, path, stampPath, digestOf)
		if err != nil || steady {
			return found, err
		}
	}
	return stamp{}, fmt.Errorf("%s keeps changing while it is read; try again once it is complete", path)
}

func (s *Store) readOnce(ctx context.Context, path, stampPath string, digestOf func(io.Reader) (Digest, error)) (found stamp, steady bool, err error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0) // a fifo must not block us
	if err != nil {
		return stamp{}, false, err
	}
	defer func() { _ = file.Close() }()
	if found.fileState, err = statFile(file); err != nil {
		return stamp{}, false, err
	}
	settled := awaitTick(found.Ctime)
	if found.Digest, err = digestOf(fetch.Cancellable(ctx, file)); err != nil {
		return stamp{}, false, err
	}
	after, err := statFile(file)
	if err != nil || after != found.fileState {
		return stamp{}, false, err
	}
	if settled {
		s.writeStamp(stampPath, found)
	}
	return found, true, nil
}

// awaitTick waits until a further change would give a file a ctime other than
// this one. It reports false if that would take too long.
func awaitTick(ctime int64) bool {
	age := time.Since(time.Unix(0, ctime))
	if ctime%int64(time.Second) == 0 {
		return age > coarseTick
	}
	time.Sleep(min(clockTick-age, clockTick))
	return true
}

// writeStamp ignores failure: without its stamp a file is hashed again.
func (s *Store) writeStamp(stampPath string, found stamp) {
	found.Version = formatVersion
	if time.Since(time.Unix(0, found.Ctime)) < writebackDelay {
		found.Boot = bootID()
	}
	_ = s.writeRecord(stampPath, found, false)
}

func statPath(path string) (fileState, error) {
	var st unix.Stat_t
	err := unix.Stat(path, &st)
	return stateOf(path, &st, err)
}

func statFile(file *os.File) (fileState, error) {
	var st unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &st)
	return stateOf(file.Name(), &st, err)
}

func stateOf(path string, st *unix.Stat_t, err error) (fileState, error) {
	if err != nil {
		return fileState{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return fileState{}, fmt.Errorf("%s is not a regular file", path)
	}
	return fileState{Inode: st.Ino, Size: st.Size, Mtime: st.Mtim.Nano(), Ctime: st.Ctim.Nano()}, nil
}
