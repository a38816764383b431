package cache

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/internal/versioned"
)

// Pin keeps blobs from collection until it is removed. By convention its name is
// the kind of holder, a slash, and the holder's name: "snapshot/before-upgrade".
type Pin struct {
	Name    string   `json:"name"`
	Digests []Digest `json:"digests"`
}

type pinRecord struct {
	Version int `json:"version"`
	Pin
}

// Pin atomically creates or replaces a pin. Its blobs need not be present.
func (s *Store) Pin(name string, digests ...Digest) error {
	// Collection reads leases before pins, so it sees at least one of the two.
	for _, digest := range digests {
		if err := s.Lease(digest); err != nil {
			return err
		}
	}
	if err := s.writeRecord(s.pinPath(name), pinRecord{formatVersion, Pin{name, digests}}, true); err != nil {
		return fmt.Errorf("pin %s: %w", name, err)
	}
	return nil
}

// Unpin removes a pin, if there is one of that name.
func (s *Store) Unpin(name string) error {
	if err := os.Remove(s.pinPath(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("unpin %s: %w", name, err)
	}
	return nil
}

// Pinned returns a pin's digests in the order given, or [ErrNotFound].
func (s *Store) Pinned(name string) ([]Digest, error) {
	pin, err := readPin(s.pinPath(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("pin %s is %w", name, ErrNotFound)
	}
	return pin.Digests, err
}

// Pins returns the pins whose names start with prefix, sorted by name.
func (s *Store) Pins(prefix string) ([]Pin, error) {
	entries, err := os.ReadDir(s.path(pinsDir))
	if err != nil {
		return nil, err
	}
	var pins []Pin
	for _, entry := range entries {
		if _, err := ParseDigest(entry.Name()); err != nil {
			continue // not ours: a file manager's, say
		}
		pin, err := readPin(s.path(pinsDir, entry.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if strings.HasPrefix(pin.Name, prefix) {
			pins = append(pins, pin)
		}
	}
	slices.SortFunc(pins, func(a, b Pin) int { return strings.Compare(a.Name, b.Name) })
	return pins, nil
}

func readPin(path string) (Pin, error) {
	var record pinRecord
	err := versioned.Read(path, formatVersion, &record)
	if _, newer := errors.AsType[*versioned.NewerError](err); err != nil && !newer {
		err = fmt.Errorf("read a pin: %w; if it is damaged, delete that file", err)
	}
	return record.Pin, err
}

// pinPath hashes the name, which may be long or differ from another only in case.
func (s *Store) pinPath(name string) string { return s.path(pinsDir, DigestOf([]byte(name)).Hex()) }
