package cache

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Verified is the outcome of a verification.
type Verified struct {
	Sound  Amount  `json:"sound"`
	Faults []Fault `json:"faults"`
}

// Fault is a blob that should be in the store and is not sound.
type Fault struct {
	Digest Digest `json:"digest"`
	// Found is what a damaged blob's bytes hash to. It is zero for a missing one.
	Found Digest `json:"found,omitzero"`
	// PinnedBy names the pins that need the blob.
	PinnedBy []string `json:"pinnedBy,omitempty"`
}

// Verify hashes blobs again, whatever their stamps say, and sets aside those that
// are damaged. Given no digests it checks the whole store, and also reports the
// pinned blobs that are missing.
func (s *Store) Verify(ctx context.Context, digests ...Digest) (Verified, error) {
	pinned, err := s.pinnedDigests()
	if err != nil {
		return Verified{}, err
	}
	whole := len(digests) == 0
	if whole {
		entries, err := s.entries(blobsDir)
		if err != nil {
			return Verified{}, err
		}
		digests = slices.Collect(maps.Keys(pinned))
		for _, e := range entries {
			if pinned[e.digest] == nil {
				digests = append(digests, e.digest)
			}
		}
	}
	result, err := s.rehash(ctx, digests)
	if err != nil {
		return Verified{}, err
	}
	// Other processes may have unpinned and collected, or stored, blobs meanwhile.
	if pinned, err = s.pinnedDigests(); err != nil {
		return Verified{}, err
	}
	faults := []Fault{}
	for _, fault := range result.Faults {
		if fault.PinnedBy = pinned[fault.Digest]; !whole || !fault.Found.IsZero() || fault.PinnedBy != nil && !s.Has(fault.Digest) {
			faults = append(faults, fault)
		}
	}
	slices.SortFunc(faults, func(a, b Fault) int { return bytes.Compare(a.Digest[:], b.Digest[:]) })
	return Verified{Sound: result.Sound, Faults: faults}, nil
}

func (s *Store) rehash(ctx context.Context, digests []Digest) (result Verified, err error) {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, digest := range digests {
		group.Go(func() error {
			blob, err := s.check(ctx, digest, true)
			mu.Lock()
			defer mu.Unlock()
			if mismatch, ok := errors.AsType[*MismatchError](err); ok {
				result.Faults = append(result.Faults, Fault{Digest: digest, Found: mismatch.Got})
			} else if errors.Is(err, ErrNotFound) {
				result.Faults = append(result.Faults, Fault{Digest: digest})
			} else if err != nil {
				return err
			} else {
				result.Sound.add(blob.Size)
			}
			return nil
		})
	}
	err = group.Wait()
	return result, err
}
