package guest

import (
	"embed"

	"github.com/gondolin/gondolin/cache/image"
)

// prebuilt is empty without the build tag "prebuilt".
var prebuilt embed.FS

// PrebuiltName is where, below this package's folder, the build tag "prebuilt"
// looks for an agent. It holds the fingerprint, so a stale agent is never used.
func PrebuiltName(arch image.Arch) string {
	return "prebuilt/" + Fingerprint().Hex()[:16] + "-" + arch.GoName()
}
