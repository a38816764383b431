package install

import (
	"context"
	"crypto/sha1"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/alpine/internal/meta"
	"github.com/gondolin/gondolin/build/fstree"
)

// checksumRecord is the PAX record in which abuild gives a file's SHA-1.
const checksumRecord = "APK-TOOLS.checksum.SHA1"

// unpacker puts one package's files into the tree and the database.
type unpacker struct {
	*transaction
	pkg           *installed
	users, groups accounts
	dirs          map[string]*directory
	files         map[string]unpacked
}

// unpacked is a file that a later hard link may refer to.
type unpacked struct {
	node     *fstree.Node
	checksum string
}

func (t *transaction) unpack(ctx context.Context, p *installed, tarPath string) error {
	u := unpacker{
		transaction: t, pkg: p, dirs: map[string]*directory{}, files: map[string]unpacked{},
		users: readAccounts(t.tree, "/etc/passwd"), groups: readAccounts(t.tree, "/etc/group"),
	}
	for entry, err := range fstree.ReadTar(ctx, tarPath) {
		if err == nil {
			err = u.add(entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (u *unpacker) add(entry fstree.Entry) error {
	switch name := entry.Header.Name; {
	case path.IsAbs(name), slices.Contains(strings.Split(name, "/"), ".."), strings.ContainsFunc(name, func(r rune) bool { return r < ' ' }):
		return fmt.Errorf("%.200q is not a name that a package may use", name)
	case entry.Path == "/", strings.HasPrefix(entry.Path, "/.") && path.Dir(entry.Path) == "/":
		return nil // such as the .dummy of a package that has no files
	}
	if node := entry.Node; node != nil {
		node.UID, node.GID = u.users.id(entry.Header.Uname, node.UID), u.groups.id(entry.Header.Gname, node.GID)
		if node.IsDir() {
			u.directory(entry.Path).acl = aclOf(node)
			return u.makeDirectory(entry.Path, node)
		}
	}
	content, err := u.contentOf(entry)
	if err != nil {
		return err
	}
	u.files[entry.Path] = content
	return u.placeFile(u.pkg, u.directory(path.Dir(entry.Path)), path.Base(entry.Path), content)
}

func (u *unpacker) contentOf(entry fstree.Entry) (content unpacked, err error) {
	if entry.Node == nil {
		if content = u.files[entry.Link]; content.node == nil {
			err = fmt.Errorf("%s is a hard link to %s, which is not in the package", entry.Path, entry.Link)
		}
		return content, err
	}
	content = unpacked{entry.Node, meta.NormalChecksum("X1" + entry.Header.PAXRecords[checksumRecord])}
	if !strings.HasPrefix(content.checksum, "Q1") {
		content.checksum, err = checksumOf(entry.Node)
	}
	return content, err
}

// directory returns the package's claim to a directory, making it if need be.
func (u *unpacker) directory(name string) *directory {
	dir := u.dirs[name]
	if dir == nil {
		dir = &directory{path: name, acl: defaultDirACL}
		u.dirs[name], u.pkg.dirs = dir, append(u.pkg.dirs, dir)
	}
	return dir
}

// checksumOf hashes a file's bytes or a link's target. Other nodes have no checksum.
func checksumOf(node *fstree.Node) (string, error) {
	switch {
	case node.IsSymlink():
		return meta.Checksum(sha1.Sum([]byte(node.Target))), nil
	case !node.Mode.IsRegular():
		return "", nil
	}
	var opener fstree.Opener
	defer opener.Close()
	hash := sha1.New()
	_, err := io.Copy(hash, opener.Open(node.Content))
	return meta.Checksum([sha1.Size]byte(hash.Sum(nil))), err
}
