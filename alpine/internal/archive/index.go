package archive

import (
	"errors"
	"io"

	"github.com/gondolin/gondolin/alpine/internal/meta"
)

// Index is an APKINDEX.tar.gz. Nothing in it is to be believed before Verify has passed.
type Index struct{ signed }

// OpenIndex reads the signatures of an index.
func OpenIndex(file *io.SectionReader) (Index, error) {
	s, err := readSigned(file)
	return Index{s}, err
}

// Packages returns what the index lists.
func (x Index) Packages() ([]*meta.Package, error) {
	members, _, err := readSection(from(x.section, 0), maxIndexBytes)
	if err != nil {
		return nil, err
	}
	for _, m := range members {
		if m.name == "APKINDEX" {
			return meta.ParseIndex(m.content)
		}
	}
	return nil, errors.New("it holds no APKINDEX")
}
