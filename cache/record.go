package cache

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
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
	file, err := os.CreateTemp(s.scratch, "record-")
	if err != nil {
		return s.explain(err)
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
	}
	return s.explain(err)
}

// explain adds the remedy to an error that means a full disk.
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
	return fmt.Sprintf("the disk that holds %s is full (%v); free some space, run `gondolin cache gc`, or set GONDOLIN_HOME to a larger disk", e.dir, e.cause)
}

func (e *fullError) Unwrap() error { return e.cause }
