package archive

import (
	"bufio"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/gondolin/gondolin/alpine/internal/meta"
	"github.com/gondolin/gondolin/internal/fetch"
)

// Script is a program that a package brings, such as "post-install".
type Script struct{ Kind, Text string }

// Package is an .apk file. It is genuine if Verify passes or its Checksum is
// the expected one.
type Package struct {
	signed
	*meta.Package
	Scripts []Script

	data *io.SectionReader
}

// OpenPackage reads a package up to the end of its control section.
func OpenPackage(file *io.SectionReader) (*Package, error) {
	s, err := readSigned(file)
	if err != nil {
		return nil, err
	}
	members, length, err := readSection(from(s.section, 0), maxControlBytes)
	if err != nil {
		return nil, err
	}
	p := &Package{signed: signed{s.signatures, io.NewSectionReader(s.section, 0, length)}, data: from(s.section, length)}
	for _, m := range members {
		switch kind := strings.TrimPrefix(m.name, "."); kind {
		case "PKGINFO":
			if p.Package, err = meta.ParseInfo(m.content); err != nil {
				return nil, fmt.Errorf("its .PKGINFO is not valid: %w", err)
			}
		case "pre-install", "post-install", "pre-upgrade", "post-upgrade", "pre-deinstall", "post-deinstall", "trigger":
			p.Scripts = append(p.Scripts, Script{kind, m.content})
		}
	}
	if p.Package == nil {
		return nil, errors.New("it is not an Alpine package: it has no .PKGINFO")
	}
	hash := sha1.New()
	if _, err := io.Copy(hash, p.Control()); err != nil {
		return nil, err
	}
	p.Checksum, p.Size = meta.Checksum([sha1.Size]byte(hash.Sum(nil))), file.Size()
	return p, nil
}

// Control returns the compressed control section, which [OpenPackage] accepts by itself.
func (p *Package) Control() io.Reader { return from(p.section, 0) }

// Unpack writes the package's files as a plain tar. If it fails, what it has
// written must not be used.
func (p *Package) Unpack(ctx context.Context, w io.Writer) error {
	if p.DataHash == "" {
		return errors.New("its .PKGINFO has no datahash, so its files cannot be verified; rebuild it with abuild")
	}
	hash := sha256.New()
	// Reading on to the end of the file, as gzip does, leaves no byte unhashed.
	inflated, err := gzip.NewReader(bufio.NewReaderSize(io.TeeReader(from(p.data, 0), hash), 64<<10))
	if err != nil {
		return damaged(err)
	}
	source := fetch.Cancellable(ctx, dataReader{inflated})
	switch n, err := io.CopyBuffer(w, io.LimitReader(source, maxDataBytes+1), make([]byte, 128<<10)); {
	case err != nil:
		return err
	case n > maxDataBytes:
		return tooLarge(maxDataBytes)
	case !strings.EqualFold(hex.EncodeToString(hash.Sum(nil)), p.DataHash):
		return errors.New("its files do not match the datahash of its control section: it was changed after it was made")
	}
	return nil
}

// dataReader tells a package's faults from those of the writer that it is copied to.
type dataReader struct{ inflated io.Reader }

func (r dataReader) Read(p []byte) (int, error) {
	n, err := r.inflated.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(err)
	}
	return n, err
}
