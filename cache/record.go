package cache

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// writeRecord replaces a small JSON file atomically, unless it already says the
// same. Only durable records are flushed: losing any other costs time, not data.
func (s *Store) writeRecord(path string, record any, durable bool) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	file, err := s.createTemp()
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err == nil && durable {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	} else if durable {
		syncDir(filepath.Dir(path))
	}
	return s.explain(err)
}

// syncDir ignores failure, since not every file system can flush a folder.
func syncDir(path string) {
	if dir, err := os.Open(path); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
}

// explain names the disk and the remedy in an error that means it is full.
func (s *Store) explain(err error) error {
	if _, done := errors.AsType[*fullError](err); !done && (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)) {
		return &fullError{dir: s.dir, cause: err}
	}
	return err
}

type fullError struct {
	dir   string
	cause error
}

func (e *fullError) Error() string {
	errno, _ := errors.AsType[syscall.Errno](e.cause)
	return fmt.Sprintf("the disk that holds %s is full (%v); free some space, run `gondolin cache gc`, or set GONDOLIN_HOME to a larger disk", e.dir, errno)
}

func (e *fullError) Unwrap() error { return e.cause }
