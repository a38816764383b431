package recipes

import (
	"errors"
	"strings"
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

// Locate puts the file and line before an error that [At] has marked, and
// before each of several that [errors.Join] has joined.
func (r *Recipe) Locate(err error) error {
	blamed, ok := errors.AsType[*keyError](err)
	if !ok || r.source == nil {
		return err
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok && errors.Join(joined.Unwrap()...).Error() == err.Error() {
		var located []error
		for _, each := range joined.Unwrap() {
			located = append(located, r.Locate(each))
		}
		return errors.Join(located...)
	}
	return r.source.Fault(r.writtenKey(blamed.key), &withoutKey{err, blamed.key})
}

// writtenKey returns what the recipe's file calls a key.
func (r *Recipe) writtenKey(key string) string {
	if r.spelling == nil {
		return key
	}
	return r.spelling(key)
}

// withoutKey takes a key out of a message, so that it can stand at the front.
type withoutKey struct {
	err error
	key string
}

func (e *withoutKey) Error() string { return strings.Replace(e.err.Error(), e.key+": ", "", 1) }
func (e *withoutKey) Unwrap() error { return e.err }
