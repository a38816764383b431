package install

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/alpine/internal/archive"
	"github.com/gondolin/gondolin/alpine/internal/meta"
	"github.com/gondolin/gondolin/alpine/internal/solver"
	"github.com/gondolin/gondolin/build/fstree"
)

const (
	installedPath = "/lib/apk/db/installed"
	triggersPath  = "/lib/apk/db/triggers"
	lockPath      = "/lib/apk/db/lock"
	worldPath     = "/etc/apk/world"
)

// Database is apk's record of a root: its world and its installed packages.
type Database struct {
	// Exists is false for a root that apk has never managed.
	Exists bool
	World  []meta.Dependency

	packages []*installed
}

// installed is a package's paragraph in the database, with its scripts.
type installed struct {
	*meta.Package
	// head holds the lines before the list of files, as they were found, so that
	// a newer apk's fields survive.
	head    string
	dirs    []*directory
	scripts []archive.Script
}

// directory is one package's claim to a directory. Its path is absolute.
type directory struct {
	path  string
	acl   acl
	files []*file
}

type file struct {
	name     string
	acl      acl
	checksum string
}

// ReadDatabase reads the database of a root.
func ReadDatabase(tree *fstree.Tree) (*Database, error) {
	text, err := tree.ReadFile(installedPath)
	if errors.Is(err, fs.ErrNotExist) {
		return new(Database), nil
	} else if err != nil {
		return nil, err
	}
	db := &Database{Exists: true}
	for record := range meta.Records(string(text)) {
		p, err := parseInstalled(record)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", installedPath, err)
		}
		db.packages = append(db.packages, p)
	}
	world, err := readOptional(tree, worldPath)
	if err != nil {
		return nil, err
	}
	if db.World, err = meta.ParseWorld(world); err != nil {
		return nil, fmt.Errorf("read %s: %w", worldPath, err)
	}
	return db, errors.Join(db.readTriggers(tree), db.readScripts(tree))
}

// readOptional takes a missing file for an empty one.
func readOptional(tree *fstree.Tree, name string) (string, error) {
	text, err := tree.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return string(text), err
}

func parseInstalled(record string) (*installed, error) {
	description, err := meta.ParseRecord(record)
	if err != nil {
		return nil, err
	}
	p := &installed{Package: description}
	var dir *directory
	var last *file
	for line := range strings.SplitSeq(record, "\n") {
		switch letter, value := line[0], line[2:]; {
		case letter == 'F':
			dir, last = &directory{path: path.Join("/", value), acl: defaultDirACL}, nil
			p.dirs = append(p.dirs, dir)
		case letter == 'M' && dir != nil:
			dir.acl, err = parseACL(value)
		case letter == 'R' && dir != nil:
			last = &file{name: value, acl: defaultFileACL}
			dir.files = append(dir.files, last)
		case letter == 'a' && last != nil:
			last.acl, err = parseACL(value)
		case letter == 'Z' && last != nil:
			last.checksum = value
		case strings.IndexByte("MRaZ", letter) >= 0:
			err = fmt.Errorf("the line %.60q belongs to no file or directory", line)
		default:
			p.head += line + "\n"
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p, err)
		}
	}
	return p, nil
}

func (p *installed) writeRecord(out *strings.Builder) {
	out.WriteString(p.head)
	for _, dir := range p.dirs {
		out.WriteString("F:" + dir.path[1:] + "\n")
		if dir.acl != defaultDirACL {
			out.WriteString("M:" + dir.acl.String() + "\n")
		}
		for _, f := range dir.files {
			out.WriteString("R:" + f.name + "\n")
			if f.acl != defaultFileACL {
				out.WriteString("a:" + f.acl.String() + "\n")
			}
			if f.checksum != "" {
				out.WriteString("Z:" + f.checksum + "\n")
			}
		}
	}
	out.WriteString("\n")
}

func (db *Database) readTriggers(tree *fstree.Tree) error {
	text, err := readOptional(tree, triggersPath)
	for line := range strings.Lines(text) {
		checksum, patterns, _ := strings.Cut(line, " ")
		checksum = meta.NormalChecksum(checksum)
		if i := slices.IndexFunc(db.packages, func(p *installed) bool { return p.Checksum == checksum }); i >= 0 {
			db.packages[i].Triggers = strings.Fields(patterns)
		}
	}
	return err
}

func (db *Database) write(tree *fstree.Tree) error {
	var records, triggers, world strings.Builder
	for _, p := range db.packages {
		if len(p.Triggers) > 0 {
			triggers.WriteString(p.Checksum + " " + strings.Join(p.Triggers, " ") + "\n")
		}
	}
	for _, p := range slices.SortedFunc(slices.Values(db.packages), func(a, b *installed) int { return cmp.Compare(a.Name, b.Name) }) {
		p.writeRecord(&records)
	}
	for _, dep := range db.World {
		world.WriteString(dep.String() + "\n")
	}
	return errors.Join(
		tree.WriteFile(installedPath, []byte(records.String()), 0o644),
		tree.WriteFile(triggersPath, []byte(triggers.String()), 0o644),
		tree.WriteFile(worldPath, []byte(world.String()), 0o644),
		tree.WriteFile(lockPath, nil, 0o600),
		db.writeScripts(tree),
	)
}

// Packages returns what is installed.
func (db *Database) Packages() []*meta.Package {
	list := make([]*meta.Package, len(db.packages))
	for i, p := range db.packages {
		list[i] = p.Package
	}
	return list
}

func (db *Database) find(name string) *installed {
	if i := slices.IndexFunc(db.packages, func(p *installed) bool { return p.Name == name }); i >= 0 {
		return db.packages[i]
	}
	return nil
}

// inOrder returns the packages in the order in which the world would install
// them. Any that it does not explain come first.
func (db *Database) inOrder() []*installed {
	world := slices.Clone(db.World)
	for i := range world {
		world[i].Tag = ""
	}
	choices, _ := solver.Solve(solver.Problem{World: world, Installed: db.Packages()})
	position := map[string]int{}
	for i, choice := range choices {
		position[choice.Name] = i + 1
	}
	return slices.SortedStableFunc(slices.Values(db.packages), func(a, b *installed) int {
		return cmp.Compare(position[a.Name], position[b.Name])
	})
}
