package install

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/gondolin/gondolin/alpine/internal/archive"
	"github.com/gondolin/gondolin/build/fstree"
)

// apk keeps every installed package's scripts in one tar, as NAME-VERSION.CHECKSUM.KIND.
// Version 3 compresses it, and reads either form.
const (
	scriptsPath           = "/lib/apk/db/scripts.tar"
	compressedScriptsPath = scriptsPath + ".gz"
	maxScriptsBytes       = 64 << 20
)

func openScripts(tree *fstree.Tree) (io.Reader, error) {
	data, err := tree.ReadFile(scriptsPath)
	if !errors.Is(err, fs.ErrNotExist) {
		return bytes.NewReader(data), err
	}
	compressed, err := readOptional(tree, compressedScriptsPath)
	if compressed == "" {
		return strings.NewReader(""), err
	}
	return gzip.NewReader(strings.NewReader(compressed))
}

func (db *Database) readScripts(tree *fstree.Tree) error {
	stored, err := openScripts(tree)
	if err != nil {
		return fmt.Errorf("read %s: %w", scriptsPath, err)
	}
	byFullName := map[string]*installed{}
	for _, p := range db.packages {
		byFullName[p.String()] = p
	}
	for entries := tar.NewReader(io.LimitReader(stored, maxScriptsBytes)); ; {
		header, err := entries.Next()
		var text []byte
		if err == nil {
			text, err = io.ReadAll(io.LimitReader(entries, maxScriptsBytes))
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read %s: %w", scriptsPath, err)
		}
		// A checksum may hold a slash, but no dot.
		kind := path.Ext(header.Name)
		rest := strings.TrimSuffix(header.Name, kind)
		if p := byFullName[rest[:max(strings.LastIndexByte(rest, '.'), 0)]]; p != nil && kind != "" {
			p.scripts = append(p.scripts, archive.Script{Kind: kind[1:], Text: string(text)})
		}
	}
}

func (db *Database) writeScripts(tree *fstree.Tree) error {
	var out bytes.Buffer
	entries := tar.NewWriter(&out)
	for _, p := range db.packages {
		for _, script := range p.scripts {
			header := &tar.Header{
				Name: p.String() + "." + p.Checksum + "." + script.Kind, Size: int64(len(script.Text)),
				Mode: 0o755, Uname: "root", Gname: "root", Format: tar.FormatGNU,
			}
			if err := entries.WriteHeader(header); err != nil {
				return err
			}
			if _, err := io.WriteString(entries, script.Text); err != nil {
				return err
			}
		}
	}
	if err := entries.Close(); err != nil {
		return err
	}
	return errors.Join(tree.Remove(compressedScriptsPath), tree.WriteFile(scriptsPath, out.Bytes(), 0o644))
}
