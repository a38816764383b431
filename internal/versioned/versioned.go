// Package versioned reads the JSON records that gondolin stores and shares,
// refusing by name those that a later release wrote.
package versioned

import (
	"encoding/json"
	"fmt"
	"os"
)

// NewerError reports a stored format that only a later release can read.
type NewerError struct {
	What        string
	Found, Know int
}

func (e *NewerError) Error() string {
	return fmt.Sprintf("%s has format version %d, but this gondolin knows only up to %d; upgrade gondolin", e.What, e.Found, e.Know)
}

// Decode fills record from a JSON object whose "version" is between 1 and know.
// The version is judged first, since a newer format may have any shape.
func Decode(what string, data []byte, know int, record any) error {
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return fmt.Errorf("%s is not valid: %w", what, err)
	}
	if head.Version > know {
		return &NewerError{What: what, Found: head.Version, Know: know}
	}
	if head.Version < 1 {
		return fmt.Errorf("%s is not valid: it has no format version", what)
	}
	if err := json.Unmarshal(data, record); err != nil {
		return fmt.Errorf("%s is not valid: %w", what, err)
	}
	return nil
}

// Read is [Decode] for a file.
func Read(path string, know int, record any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return Decode(path, data, know, record)
}
