// Package guest gets the agent's binary, the init of every image. Release builds
// carry it; other builds carry its source, and compile that once.
package guest

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"path"
	"runtime"
	"strings"
	"sync"

	"github.com/gondolin/gondolin/cache"
)

//go:generate go run ./generate

// A nested go.mod cannot be embedded, hence the other names.
//
//go:embed agent wire go.mod.txt go.sum.txt
var embedded embed.FS

// A sourceFile has its name in the module that is compiled.
type sourceFile struct {
	name string
	data []byte
}

// sourceFiles leaves out tests, so that they do not count as a new agent.
var sourceFiles = sync.OnceValue(func() (files []sourceFile) {
	// Reading embedded files cannot fail.
	_ = fs.WalkDir(embedded, ".", func(name string, entry fs.DirEntry, _ error) error {
		if entry.Name() == "testdata" {
			return fs.SkipDir
		}
		if entry.IsDir() || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		data, _ := embedded.ReadFile(name)
		if path.Dir(name) == "." {
			files = append(files, sourceFile{strings.TrimSuffix(name, ".txt"), data})
		} else {
			files = append(files, sourceFile{path.Join("internal/guest", name), data})
		}
		return nil
	})
	return files
})

// Fingerprint changes whenever the agent's binary would: with its source, the
// compiler's settings and the version of Go.
func Fingerprint() cache.Digest { return fingerprint() }

var fingerprint = sync.OnceValue(func() cache.Digest {
	hash := sha256.New()
	_, _ = fmt.Fprintln(hash, runtime.Version(), buildFlags, buildEnv)
	for _, file := range sourceFiles() {
		_, _ = fmt.Fprintln(hash, file.name, len(file.data))
		hash.Write(file.data)
	}
	return cache.Digest(hash.Sum(nil))
})
