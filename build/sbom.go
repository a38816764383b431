package build

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/github/go-spdx/v2/spdxexp"
	"github.com/google/uuid"

	"github.com/gondolin/gondolin/alpine"
	"github.com/gondolin/gondolin/build/fstree"
	"github.com/gondolin/gondolin/cache"
	"github.com/gondolin/gondolin/internal/debian"
	"github.com/gondolin/gondolin/recipes"
)

// installed is a package that a root's own database lists.
type installed struct {
	Package
	Kind    string `json:"kind"` // a package URL's type and namespace
	Arch    string `json:"arch"`
	License string `json:"license,omitempty"`
}

const (
	alpineKind = "apk/alpine"
	debianKind = "deb/debian"
)

// installedPackages reads the finished root, so the base's packages and those
// that steps installed count too.
func (b *builder) installedPackages(tree *fstree.Tree) (packages []installed) {
	apks, apkErr := alpine.Installed(tree)
	for _, p := range apks {
		packages = append(packages, installed{Package{p.Name, p.Version}, alpineKind, p.Arch, p.License})
	}
	debs, debErr := debian.Installed(tree)
	for _, p := range debs {
		packages = append(packages, installed{Package{p.Name, p.Version}, debianKind, p.Architecture, ""})
	}
	if err := cmp.Or(apkErr, debErr); err != nil {
		b.warnf("the SBOM may lack packages: %v", err)
	}
	return packages
}

// The types below are the part of SPDX 2.3 that an image's SBOM uses.
type (
	spdxDocument struct {
		Version       string             `json:"spdxVersion"`
		DataLicense   string             `json:"dataLicense"`
		ID            string             `json:"SPDXID"`
		Name          string             `json:"name"`
		Namespace     string             `json:"documentNamespace"`
		Creation      spdxCreation       `json:"creationInfo"`
		Packages      []spdxPackage      `json:"packages"`
		Relationships []spdxRelationship `json:"relationships"`
	}
	spdxCreation struct {
		Created  string   `json:"created"`
		Creators []string `json:"creators"`
	}
	spdxPackage struct {
		ID              string          `json:"SPDXID"`
		Name            string          `json:"name"`
		Version         string          `json:"versionInfo,omitempty"`
		Download        string          `json:"downloadLocation"`
		FilesAnalyzed   bool            `json:"filesAnalyzed"`
		Purpose         string          `json:"primaryPackagePurpose,omitempty"`
		License         string          `json:"licenseDeclared,omitempty"`
		LicenseComments string          `json:"licenseComments,omitempty"`
		Checksums       []spdxChecksum  `json:"checksums,omitempty"`
		References      []spdxReference `json:"externalRefs,omitempty"`
		Comment         string          `json:"comment,omitempty"`
	}
	spdxChecksum struct {
		Algorithm string `json:"algorithm"`
		Value     string `json:"checksumValue"`
	}
	spdxReference struct {
		Category string `json:"referenceCategory"`
		Type     string `json:"referenceType"`
		Locator  string `json:"referenceLocator"`
	}
	spdxRelationship struct {
		From string `json:"spdxElementId"`
		Type string `json:"relationshipType"`
		To   string `json:"relatedSpdxElement"`
	}
)

// sbom is as reproducible as the image: its time is the epoch, and its
// namespace comes from the image's name and ID.
func (b *builder) sbom(id cache.Digest, packages []installed) ([]byte, error) {
	name := cmp.Or(b.recipe.Name, "image")
	doc := &spdxDocument{
		Version: "SPDX-2.3", DataLicense: "CC0-1.0", ID: "SPDXRef-DOCUMENT", Name: name,
		Namespace: uuid.NewSHA1(uuid.NameSpaceURL, []byte(name+"@"+id.String())).URN(),
		Creation:  spdxCreation{b.epoch().Format(time.RFC3339), []string{"Tool: gondolin"}},
	}
	img := doc.add(doc.ID, "DESCRIBES", spdxPackage{
		Name: name, Version: id.String(), Purpose: "OPERATING-SYSTEM", Checksums: checksums(id), Comment: b.networkedSteps(),
	})
	if base := b.inputs.From; base != nil {
		doc.add(img, "DESCENDANT_OF", spdxPackage{
			Name: cmp.Or(base.Name, "base"), Version: base.Digest.String(), Purpose: "CONTAINER", Checksums: checksums(base.Digest),
		})
	}
	k := installed{Package: Package{b.inputs.Kernel.Name, b.inputs.Kernel.Version}}
	switch b.inputs.Kernel.Origin {
	case recipes.KernelFromAlpine:
		k.Kind, k.Arch = alpineKind, string(b.Arch)
	case recipes.KernelFromDebian:
		k.Kind, k.Arch = debianKind, b.Arch.GoName()
	}
	doc.add(img, "CONTAINS", k.spdx(b.inputs.Kernel.Digest))

	digests := map[Package]cache.Digest{}
	for _, p := range cmp.Or(b.inputs.Debian, &recipes.LockedDebian{}).Packages {
		digests[Package{p.Name, p.Version}] = p.Digest
	}
	for _, p := range packages {
		doc.add(img, "CONTAINS", p.spdx(digests[p.Package]))
	}
	text, err := json.MarshalIndent(doc, "", "  ")
	return append(text, '\n'), err
}

// add adds a package, relates another element to it, and returns its ID.
func (doc *spdxDocument) add(from, relationship string, p spdxPackage) string {
	p.ID, p.Download = fmt.Sprintf("SPDXRef-Package-%d", len(doc.Packages)), "NOASSERTION"
	doc.Packages = append(doc.Packages, p)
	doc.Relationships = append(doc.Relationships, spdxRelationship{from, relationship, p.ID})
	return p.ID
}

func (p installed) spdx(digest cache.Digest) spdxPackage {
	entry := spdxPackage{Name: p.Name, Version: p.Version, Checksums: checksums(digest)}
	if p.License != "" {
		// Packages say things like "custom", which no SPDX expression may hold.
		entry.License, entry.LicenseComments = "NOASSERTION", "The package declares: "+p.License
		if valid, _ := spdxexp.ValidateLicenses([]string{p.License}); valid {
			entry.License, entry.LicenseComments = p.License, ""
		}
	}
	if p.Kind != "" {
		locator := fmt.Sprintf("pkg:%s/%s@%s?arch=%s", p.Kind, url.QueryEscape(p.Name), url.QueryEscape(p.Version), url.QueryEscape(p.Arch))
		entry.References = []spdxReference{{"PACKAGE-MANAGER", "purl", locator}}
	}
	return entry
}

func checksums(digest cache.Digest) []spdxChecksum {
	if digest.IsZero() {
		return nil
	}
	return []spdxChecksum{{"SHA256", digest.Hex()}}
}

func (b *builder) networkedSteps() string {
	var numbers []string
	for i, s := range b.steps {
		if len(s.Network) > 0 {
			numbers = append(numbers, fmt.Sprint(i+1))
		}
	}
	if numbers == nil {
		return ""
	}
	return "Steps that had a network, and are not reproducible by themselves: " + strings.Join(numbers, ", ")
}
