package recipes

import (
	"errors"
	"fmt"
)

// keyError is a fault that a key of the recipe caused.
type keyError struct {
	key string
	err error
}

func (e *keyError) Error() string { return e.key + ": " + e.err.Error() }
func (e *keyError) Unwrap() error { return e.err }

// At blames err on a key of the recipe, given from the top: "kernel.sha256",
// "alpine.packages[2]", "steps[0].copy.src". [Recipe.Locate] adds the file and
// the line. At returns nil for nil, and leaves alone an error that already has
// a key, since the innermost is the most exact.
func At(key string, err error) error {
	if _, blamed := errors.AsType[*keyError](err); err == nil || blamed {
		return err
	}
	return &keyError{key, err}
}

// source remembers where a recipe's keys stood.
type source struct {
	file  string
	lines map[string]int
}

// Locate puts the file and line before an error that [At] has marked.
func (r *Recipe) Locate(err error) error {
	blamed, ok := errors.AsType[*keyError](err)
	if !ok || r.source.file == "" {
		return err
	}
	return fmt.Errorf("%s:%d: %w", r.source.file, r.source.lines[blamed.key], err)
}
