// Package layout reads images that lie in a folder or a tar file, as an OCI
// image layout or as `docker save` writes them, without unpacking anything. It
// also writes a layout into a folder.
package layout

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/gondolin/gondolin/cache"
)

const (
	maxMembers  = 100_000
	maxLinkHops = 16
	// MaxDocumentSize bounds an index, a manifest or a config.
	MaxDocumentSize = 16 << 20
)

// Layout is a folder or an uncompressed tar file.
type Layout struct {
	// Progress, if set, is told of the blobs that are streamed.
	Progress cache.Progress

	path    string
	members map[string]member // nil for a folder
}

type member struct {
	offset, size int64
	link         string
}

// Folder returns the layout in a folder.
func Folder(dir string) *Layout { return &Layout{path: dir} }

// Archive returns the layout in a tar file, of which it reads only the headers.
func Archive(file string) (*Layout, error) {
	opened, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	members, err := scan(opened)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errors.New("the archive is cut short; save or copy it again")
	}
	if errors.Is(err, tar.ErrHeader) {
		return nil, errors.New("it is not a tar file, or a damaged one; save or copy it again")
	}
	return &Layout{path: file, members: members}, err
}

func scan(file io.ReadSeeker) (map[string]member, error) {
	members := map[string]member{}
	reader := tar.NewReader(file)
	for range maxMembers {
		header, err := reader.Next()
		if err == io.EOF {
			return members, nil
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return nil, err
		}
		name := path.Join("/", header.Name)
		switch header.Typeflag {
		case tar.TypeReg:
			offset, err := file.Seek(0, io.SeekCurrent)
			if err != nil {
				return nil, err
			}
			members[name] = member{offset: offset, size: header.Size}
		case tar.TypeSymlink: // Docker links a layer to an equal one
			members[name] = member{link: path.Join(path.Dir(name), header.Linkname)}
		case tar.TypeLink:
			members[name] = member{link: path.Join("/", header.Linkname)}
		}
	}
	return nil, fmt.Errorf("the archive has more than the limit of %d members", maxMembers)
}

// Has reports whether the layout holds a file.
func (l *Layout) Has(name string) bool {
	return l.with(name, func(*io.SectionReader) error { return nil }) == nil
}

// with calls use with the content of one of the layout's files.
func (l *Layout) with(name string, use func(*io.SectionReader) error) error {
	name = path.Join("/", name)
	hostPath, found := l.path, member{link: name}
	if l.members == nil {
		hostPath = filepath.Join(l.path, name)
		info, err := os.Stat(hostPath)
		if err != nil {
			return err
		}
		if !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file", hostPath)
		}
		found = member{size: info.Size()}
	}
	for hops := 0; found.link != ""; hops++ {
		var ok bool
		if found, ok = l.members[found.link]; !ok || hops > maxLinkHops {
			return fmt.Errorf("the archive lacks %q: %w; save it again", name[1:], fs.ErrNotExist)
		}
	}
	file, err := os.Open(hostPath)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(io.NewSectionReader(file, found.offset, found.size))
}

// ReadFile returns one of the layout's JSON documents.
func (l *Layout) ReadFile(name string) (data []byte, err error) {
	err = l.with(name, func(content *io.SectionReader) error {
		if content.Size() > MaxDocumentSize {
			return fmt.Errorf("%q is larger than the limit of %d bytes", name, MaxDocumentSize)
		}
		data, err = io.ReadAll(content)
		return err
	})
	return data, err
}

// StreamFile lets consume read one of the layout's files, unverified.
func (l *Layout) StreamFile(label, name string, consume func(io.Reader) error) error {
	return l.with(name, func(content *io.SectionReader) error {
		reported := l.Progress.Reader(label, content.Size(), content)
		defer reported.Close()
		return consume(reported)
	})
}
