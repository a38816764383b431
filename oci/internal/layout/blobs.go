package layout

import (
	"context"
	"crypto/sha256"
	"io"

	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/fetch"
)

// IndexFile is the root of an OCI layout.
const IndexFile = "index.json"

func blobName(digest cache.Digest) string { return blobDir + "/" + digest.Hex() }

// Root returns the layout's index.
func (l *Layout) Root(context.Context) ([]byte, error) { return l.ReadFile(IndexFile) }

// Manifest returns the verified bytes of a manifest or an index.
func (l *Layout) Manifest(_ context.Context, digest cache.Digest) ([]byte, error) {
	data, err := l.ReadFile(blobName(digest))
	if got := cache.DigestOf(data); err == nil && got != digest {
		return nil, &cache.MismatchError{Name: blobName(digest), Want: digest, Got: got}
	}
	return data, err
}

// Stream lets consume read a blob, which is verified by the time it returns.
func (l *Layout) Stream(ctx context.Context, label string, blob cache.Blob, consume func(io.Reader) error) error {
	// Hashing on the side keeps it off the goroutine that decompresses.
	verified := make(chan error, 1)
	go func() { verified <- l.verify(ctx, blob.Digest) }()
	err := l.StreamFile(label, blobName(blob.Digest), consume)
	if verifyErr := <-verified; verifyErr != nil {
		return verifyErr
	}
	return err
}

// StreamUnverified is [Layout.Stream] for a caller that hashes the same bytes.
func (l *Layout) StreamUnverified(label string, digest cache.Digest, consume func(io.Reader) error) error {
	return l.StreamFile(label, blobName(digest), consume)
}

func (l *Layout) verify(ctx context.Context, want cache.Digest) error {
	return l.with(blobName(want), func(content *io.SectionReader) error {
		hash := sha256.New()
		if _, err := io.Copy(hash, fetch.Cancellable(ctx, content)); err != nil {
			return err
		}
		if got := cache.Digest(hash.Sum(nil)); got != want {
			return &cache.MismatchError{Name: blobName(want), Want: want, Got: got}
		}
		return nil
	})
}
