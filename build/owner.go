package build

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/moby/sys/user"

	"github.com/gondolin/gondolin/build/fstree"
)

type owner struct{ uid, gid uint32 }

// resolveOwner reads USER[:GROUP] by a tree's own accounts, as the guest will.
// The empty user is root, and a number needs no account.
func resolveOwner(tree *fstree.Tree, spec string) (owner, error) {
	if spec == "" {
		return owner{}, nil
	}
	// A root may have neither file, and still has root.
	passwd, _ := tree.ReadFile("/etc/passwd")
	group, _ := tree.ReadFile("/etc/group")
	passwd = fmt.Appendf(nil, "%s\nroot:x:0:0:::\n", passwd)
	group = fmt.Appendf(nil, "%s\nroot:x:0:\n", group)

	name, _, _ := strings.Cut(spec, ":")
	number, _ := strconv.Atoi(name)
	found, err := user.GetExecUser(spec, &user.ExecUser{Gid: number}, bytes.NewReader(passwd), bytes.NewReader(group))
	if err != nil {
		return owner{}, fmt.Errorf("the image has no account for %q (%w); add it in an earlier step, or give numbers", spec, err)
	}
	return owner{uint32(found.Uid), uint32(found.Gid)}, nil
}
