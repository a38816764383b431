// Package blame marks an error with the key of a recipe that caused it, so that
// the recipe can add its file and line.
package blame

import "errors"

type keyError struct {
	key string
	err error
}

func (e *keyError) Error() string { return e.key + ": " + e.err.Error() }
func (e *keyError) Unwrap() error { return e.err }

// At blames err on a key, given from the top: "kernel.sha256",
// "alpine.packages[2]", "steps[0].copy.src". It returns nil for nil, and leaves
// alone an error that already has a key, since the innermost is the most exact.
func At(key string, err error) error {
	if _, blamed := Key(err); err == nil || blamed {
		return err
	}
	return &keyError{key, err}
}

// Key returns the key that err is blamed on.
func Key(err error) (key string, blamed bool) {
	if marked, ok := errors.AsType[*keyError](err); ok {
		return marked.key, true
	}
	return "", false
}
