package cache

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/gondolin/gondolin/internal/filelock"
	"github.com/gondolin/gondolin/internal/versioned"
)

// ActionKey names a piece of work by its kind and the hash of its inputs.
type ActionKey struct {
	Kind   string `json:"kind"`
	Inputs Digest `json:"inputs"`
}

// NewKey returns the key for work of some kind on some inputs. Strings count
// byte for byte and other inputs by their JSON encoding, so only exported fields
// matter; an input that JSON cannot encode is a bug, and panics. Give the kind a
// new version ("rootfs/2") whenever the same inputs start to give other results.
// A kind that starts with "local/" is never shared with another machine.
func NewKey(kind string, inputs ...any) ActionKey {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%q\n", kind)
	for _, input := range inputs {
		if text, ok := input.(string); ok {
			_, _ = fmt.Fprintf(hash, "%q\n", text)
		} else if err := json.NewEncoder(hash).Encode(input); err != nil {
			panic(fmt.Sprintf("cache.NewKey(%q): %v", kind, err))
		}
	}
	return ActionKey{Kind: kind, Inputs: Digest(hash.Sum(nil))}
}

// String returns the key's kind and hash.
func (k ActionKey) String() string { return k.Kind + ":" + k.Inputs.Hex() }

// Action is a piece of work and the blobs that it made.
type Action struct {
	Key   ActionKey `json:"key"`
	Blobs []Blob    `json:"blobs"`
}

type actionRecord struct {
	Version int `json:"version"`
	Action
}

// Lookup returns the blobs recorded for key, in order, verified and leased. If
// the record or any of them is missing or damaged, the error matches
// [ErrNotFound] and says why.
func (s *Store) Lookup(key ActionKey) ([]Blob, error) {
	var record actionRecord
	if err := versioned.Read(s.actionPath(key), formatVersion, &record); err != nil || record.Key != key {
		return nil, fmt.Errorf("result of %s is %w", key, ErrNotFound)
	}
	for i, recorded := range record.Blobs {
		blob, err := s.get(recorded.Digest)
		if err != nil {
			return nil, fmt.Errorf("result of %s: %w", key, err)
		}
		record.Blobs[i] = blob
	}
	s.noteAction(record.Action)
	return record.Blobs, nil
}

// Record remembers blobs as the result for key, replacing any earlier result.
// It does not keep them from collection.
func (s *Store) Record(key ActionKey, blobs ...Blob) error {
	action := Action{Key: key, Blobs: blobs}
	if err := s.writeRecord(s.actionPath(key), actionRecord{formatVersion, action}, false); err != nil {
		return fmt.Errorf("record the result of %s: %w", key.Kind, err)
	}
	s.noteAction(action)
	return nil
}

// Do returns the result for key, calling work and recording its blobs if there
// is none. Of all callers with one key, in any process, one works and the others
// wait for its result.
func (s *Store) Do(ctx context.Context, key ActionKey, work func() ([]Blob, error)) ([]Blob, error) {
	if blobs, err := s.Lookup(key); !errors.Is(err, ErrNotFound) {
		return blobs, err
	}
	unlock, err := s.Lock(ctx, key.String())
	if err != nil {
		return nil, err
	}
	defer unlock()
	if blobs, err := s.Lookup(key); !errors.Is(err, ErrNotFound) {
		return blobs, err
	}
	blobs, err := work()
	if err != nil {
		return nil, err
	}
	return blobs, s.Record(key, blobs...)
}

// Lock waits until no other user of the store, in any process, holds the lock of
// that name, and takes it. A lock ends with its holder's process at the latest.
func (s *Store) Lock(ctx context.Context, name string) (unlock func(), err error) {
	lock, err := filelock.Wait(ctx, s.path(locksDir, DigestOf([]byte(name)).Hex()))
	if err != nil {
		return nil, s.explain(err)
	}
	return lock.Release, nil
}

func (s *Store) actionPath(key ActionKey) string { return s.path(actionsDir, key.Inputs.Hex()) }
