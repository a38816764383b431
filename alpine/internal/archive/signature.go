package archive

import (
	"archive/tar"
	"crypto"
	"crypto/rsa"
	_ "crypto/sha1" // for crypto.SHA1
	_ "crypto/sha256"
	_ "crypto/sha512"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
)

const signaturePrefix = ".SIGN."

var signatureHashes = map[string]crypto.Hash{"RSA": crypto.SHA1, "RSA256": crypto.SHA256, "RSA512": crypto.SHA512}

// ErrUnsigned is returned for a file that has no signature of a known kind.
var ErrUnsigned = errors.New("it has no RSA signature; sign it with abuild-sign")

// UnknownKeyError is returned for a file that no trusted key has signed.
type UnknownKeyError struct{ Names []string }

func (e *UnknownKeyError) Error() string {
	return fmt.Sprintf("it is signed with %s, which is not a trusted key", strings.Join(e.Names, " and "))
}

// Keyring maps the file names of trusted keys to the keys.
type Keyring map[string]*rsa.PublicKey

// ParseKey reads a public key in PEM form.
func ParseKey(text []byte) (*rsa.PublicKey, error) {
	block, _ := pem.Decode(text)
	switch {
	case block == nil:
		return nil, errors.New("it is not a public key in PEM form")
	case strings.Contains(block.Type, "PRIVATE"):
		return nil, errors.New("it is a private key; name the public one, which ends in .pub")
	}
	parsed, err := x509.ParsePKIXPublicKey(block.Bytes)
	if key, ok := parsed.(*rsa.PublicKey); ok && err == nil {
		return key, nil
	}
	return nil, errors.New("it is not an RSA public key")
}

type signature struct {
	key   string
	hash  crypto.Hash
	value []byte
}

// signed is a section with the signatures that claim to cover it.
type signed struct {
	signatures []signature
	section    *io.SectionReader
}

// readSigned takes the signatures, if any, off the front of a file.
func readSigned(file *io.SectionReader) (signed, error) {
	if !startsWithSignature(from(file, 0)) {
		return signed{section: file}, nil
	}
	members, length, err := readSection(from(file, 0), maxControlBytes)
	s := signed{section: from(file, length)}
	for _, m := range members {
		rest, ok := strings.CutPrefix(m.name, signaturePrefix)
		if !ok {
			// apk would act on it, though nothing vouches for it.
			return s, fmt.Errorf("%.100q stands among its signatures", m.name)
		}
		kind, key, _ := strings.Cut(rest, ".")
		if hash, known := signatureHashes[kind]; known {
			s.signatures = append(s.signatures, signature{key, hash, []byte(m.content)})
		}
	}
	return s, err
}

func startsWithSignature(r io.Reader) bool {
	inflated, err := gzip.NewReader(r)
	if err != nil {
		return false
	}
	header, err := tar.NewReader(inflated).Next()
	return err == nil && strings.HasPrefix(header.Name, signaturePrefix)
}

// Verify returns the name of the key of the ring that has signed the file.
func (s signed) Verify(keys Keyring) (signer string, err error) {
	if len(s.signatures) == 0 {
		return "", ErrUnsigned
	}
	var unknown UnknownKeyError
	var wrong error
	for _, sig := range s.signatures {
		key := keys[sig.key]
		if key == nil {
			unknown.Names = append(unknown.Names, sig.key)
			continue
		}
		hash := sig.hash.New()
		if _, err := io.Copy(hash, from(s.section, 0)); err != nil {
			return "", err
		}
		if rsa.VerifyPKCS1v15(key, sig.hash, hash.Sum(nil), sig.value) == nil {
			return sig.key, nil
		}
		wrong = fmt.Errorf("its signature by %s is wrong: the file was changed after it was signed, or by another key of that name", sig.key)
	}
	if wrong != nil {
		return "", wrong
	}
	return "", &unknown
}
