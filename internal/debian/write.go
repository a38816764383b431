package debian

import (
	"fmt"
	"time"
)

// Pack joins a package's two compressed tar files into a .deb. The extension
// names their compression, as ".gz" does.
func Pack(control, data []byte, extension string, modified time.Time) []byte {
	deb := []byte("!<arch>\n")
	for _, m := range []struct {
		name    string
		content []byte
	}{{"debian-binary", []byte("2.0\n")}, {"control.tar" + extension, control}, {"data.tar" + extension, data}} {
		deb = fmt.Appendf(deb, "%-16s%-12d%-6d%-6d%-8s%-10d`\n%s", m.name, modified.Unix(), 0, 0, "100644", len(m.content), m.content)
		if len(deb)%2 != 0 {
			deb = append(deb, '\n')
		}
	}
	return deb
}
