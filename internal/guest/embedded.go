package guest

import (
	"io/fs"

	"github.com/gondolin/gondolin/cache/image"
)

// Embedded reports whether this program carries the agent's binary, and so builds
// images without Go.
func Embedded() bool {
	_, err := fs.Stat(prebuilt, PrebuiltName(image.HostArch()))
	return err == nil
}
