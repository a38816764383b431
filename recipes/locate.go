package recipes

import (
	"errors"
	"strings"

	"github.com/gondolin/gondolin/internal/blame"
)

// Locate puts the file and line before an error that a key of the recipe has
// caused, and before each of several that [errors.Join] has joined. Package
// build does so itself; this is for those who call a package such as alpine.
func (r *Recipe) Locate(err error) error {
	key, ok := blame.Key(err)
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
	return r.source.Fault(r.writtenKey(key), &withoutKey{err, key})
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
