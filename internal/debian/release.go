package debian

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	pgperrors "github.com/ProtonMail/go-crypto/openpgp/errors"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/gondolin/gondolin/cache"
)

const maxRelease = 4 << 20

var errForeignSigner = errors.New("no key in the keyring signed it; set debian.keyring to the archive's keyring")

// A release is a suite's verified InRelease.
type release struct {
	source source
	// name is the code name, and alias one such as stable.
	name, alias      string
	components       []string
	date, validUntil time.Time
	// notAutomatic is set on backports, whose versions are taken only when needed.
	notAutomatic bool
	byHash       bool
	files        map[string]releaseFile
}

type releaseFile struct {
	digest cache.Digest
	size   int64
}

func (s source) url(name string) string { return s.address("dists/" + s.suite + "/" + name) }

func (s source) address(name string) string {
	if folder, local := strings.CutPrefix(s.mirror, "file:"); local {
		return "/" + strings.TrimLeft(folder, "/") + "/" + name
	}
	return s.mirror + "/" + name
}

func fetchRelease(ctx context.Context, cfg Config, s source, keys openpgp.EntityList) (*release, error) {
	blob, err := cfg.download(ctx, cache.Download{URL: s.url("InRelease"), Name: s.suite + " InRelease", MaxSize: maxRelease})
	if err != nil {
		return nil, err
	}
	signed, err := blob.Bytes()
	if err != nil {
		return nil, err
	}
	r, err := verifyRelease(signed, keys, time.Now())
	if err != nil {
		return nil, fmt.Errorf("its InRelease is refused: %w", err)
	}
	// Otherwise a mirror could pass off any suite that Debian ever signed.
	asked, _ := splitSuite(s.suite)
	if !slices.ContainsFunc([]string{r.name, r.alias}, func(name string) bool { base, _ := splitSuite(name); return base == asked }) {
		return nil, fmt.Errorf("the mirror answers with the release %q; try another mirror", r.name)
	}
	if !r.validUntil.IsZero() && time.Now().After(r.validUntil) && !s.allowExpired && !cfg.Offline {
		return nil, fmt.Errorf("its InRelease expired on %s; check the clock, or name a mirror in debian.mirror, which may be a snapshot", r.validUntil.Format(time.DateOnly))
	}
	r.source = s
	return r, nil
}

func verifyRelease(signed []byte, keys openpgp.EntityList, now time.Time) (*release, error) {
	block, _ := clearsign.Decode(signed)
	if block == nil {
		return nil, errors.New("it is not signed")
	}
	r, err := parseRelease(string(block.Plaintext))
	if err != nil {
		return nil, err
	}
	// A clock that is behind must not make the signature come from the future.
	if soonAfter := r.date.Add(24 * time.Hour); now.Before(soonAfter) {
		now = soonAfter
	}
	config := &packet.Config{Time: func() time.Time { return now }}
	_, err = openpgp.CheckDetachedSignature(keys, bytes.NewReader(block.Bytes), block.ArmoredSignature.Body, config)
	if errors.Is(err, pgperrors.ErrUnknownIssuer) {
		return nil, errForeignSigner
	}
	if err != nil {
		return nil, fmt.Errorf("its signature does not hold: %w", err)
	}
	return r, nil
}

func parseRelease(text string) (*release, error) {
	s, err := firstStanza(text)
	if err != nil {
		return nil, err
	}
	r := &release{
		name: cmp.Or(s.get("Codename"), s.get("Suite")), alias: s.get("Suite"),
		components: strings.Fields(s.get("Components")),
		date:       parseDate(s.get("Date")), validUntil: parseDate(s.get("Valid-Until")),
		notAutomatic: s.get("NotAutomatic") == "yes", byHash: s.get("Acquire-By-Hash") == "yes",
		files: map[string]releaseFile{},
	}
	for line := range strings.Lines(s.get("SHA256")) {
		words := strings.Fields(line)
		if len(words) != 3 {
			continue
		}
		digest, digestErr := cache.ParseDigest(words[0])
		size, sizeErr := strconv.ParseInt(words[1], 10, 64)
		// The zero digest would turn the download's check off.
		if digestErr != nil || sizeErr != nil || digest.IsZero() {
			return nil, fmt.Errorf("the line %.100q gives no digest and size", strings.TrimSpace(line))
		}
		r.files[words[2]] = releaseFile{digest, size}
	}
	return r, nil
}

func parseDate(text string) time.Time {
	for _, layout := range []string{"Mon, _2 Jan 2006 15:04:05 UTC", "Mon, _2 Jan 2006 15:04:05 GMT", "Mon, _2 Jan 2006 15:04:05 -0700"} {
		if date, err := time.Parse(layout, text); err == nil {
			return date
		}
	}
	return time.Time{}
}
