package install

import (
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gondolin/gondolin/alpine/internal/meta"
	"github.com/gondolin/gondolin/build/fstree"
)

// acl is apk's word for an owner, a mode and a checksum of extended attributes.
type acl struct {
	uid, gid uint32
	mode     uint16
	xattrs   string
}

// The database leaves these out.
var (
	defaultDirACL  = acl{mode: 0o755}
	defaultFileACL = acl{mode: 0o644}
)

func aclOf(node *fstree.Node) acl {
	a := acl{uid: node.UID, gid: node.GID, mode: node.Permissions()}
	if len(node.Xattrs) > 0 {
		var listed []byte
		for _, name := range slices.Sorted(maps.Keys(node.Xattrs)) {
			for _, text := range []string{name, node.Xattrs[name]} {
				listed = append(binary.BigEndian.AppendUint32(listed, uint32(len(text))), text...)
			}
		}
		a.xattrs = meta.Checksum(sha1.Sum(listed))
	}
	return a
}

func parseACL(text string) (acl, error) {
	fields := append(strings.SplitN(text, ":", 4), "", "", "")
	uid, errUID := strconv.ParseUint(fields[0], 10, 32)
	gid, errGID := strconv.ParseUint(fields[1], 10, 32)
	mode, errMode := strconv.ParseUint(fields[2], 8, 16)
	if errors.Join(errUID, errGID, errMode) != nil {
		return acl{}, fmt.Errorf("%.60q is not UID:GID:MODE", text)
	}
	return acl{uint32(uid), uint32(gid), uint16(mode), fields[3]}, nil
}

func (a acl) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%d:%d:%o:%s", a.uid, a.gid, a.mode, a.xattrs), ":")
}

// describes reports whether node has a's owner and mode.
func (a acl) describes(node *fstree.Node) bool {
	return a.uid == node.UID && a.gid == node.GID && a.mode == node.Permissions()
}

// accounts maps the names in /etc/passwd or /etc/group to their numbers.
type accounts map[string]uint32

// readAccounts finds nobody in a file that is missing, as it is for the first packages.
func readAccounts(tree *fstree.Tree, name string) accounts {
	text, _ := tree.ReadFile(name)
	found := accounts{}
	for line := range strings.Lines(string(text)) {
		fields := append(strings.SplitN(strings.TrimSpace(line), ":", 4), "", "")
		id, err := strconv.ParseUint(fields[2], 10, 32)
		if _, repeated := found[fields[0]]; err == nil && !repeated {
			found[fields[0]] = uint32(id)
		}
	}
	return found
}

func (a accounts) id(name string, fallback uint32) uint32 {
	if id, ok := a[name]; ok {
		return id
	}
	return fallback
}
