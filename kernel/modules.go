package kernel

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/build/fstree"
	"github.com/gondolin/gondolin/internal/suggest"
)

const maxModinfo = 4 << 20

// moduleInfo is what a module says about its relations.
type moduleInfo struct {
	depends []string
	// softdep is as in modules.softdep: "pre: a b post: c".
	softdep []string
	aliases []string
}

// moduleSet is a kernel's lib/modules/RELEASE. It trusts the lists that depmod
// wrote, and where there are none reads the modules themselves.
type moduleSet struct {
	tree *fstree.Tree
	dir  string
	// paths start at dir. Module names have underscores for dashes throughout.
	paths   map[string]string
	builtin map[string]bool
	infos   map[string]*moduleInfo
}

// moduleName returns nothing for a file that is not a module.
func moduleName(file string) string {
	name, compression, isModule := strings.Cut(path.Base(file), ".ko")
	if !isModule || !slices.Contains([]string{"", ".gz", ".xz", ".zst"}, compression) {
		return ""
	}
	return normalise(name)
}

func normalise(name string) string { return strings.ReplaceAll(name, "-", "_") }

func readModuleSet(tree *fstree.Tree, dir string) *moduleSet {
	s := &moduleSet{tree: tree, dir: dir, paths: map[string]string{}, builtin: map[string]bool{}, infos: map[string]*moduleInfo{}}
	_ = tree.Walk(func(name string, node *fstree.Node) error { // Only this function could fail.
		if file, inside := strings.CutPrefix(name, dir+"/"); inside && node.Mode.IsRegular() && moduleName(file) != "" {
			s.paths[moduleName(file)] = file
		}
		return nil
	})
	for _, words := range s.list("modules.builtin") {
		s.builtin[moduleName(words[0])] = true
	}
	delete(s.builtin, "")
	for _, words := range s.list("modules.dep") {
		info := &moduleInfo{}
		for _, file := range slices.Backward(words[1:]) {
			info.depends = append(info.depends, moduleName(file))
		}
		s.infos[moduleName(strings.TrimSuffix(words[0], ":"))] = info
	}
	for _, words := range s.list("modules.softdep") {
		if len(words) > 2 && s.infos[normalise(words[1])] != nil {
			info := s.infos[normalise(words[1])]
			info.softdep = append(info.softdep, words[2:]...)
		}
	}
	for _, words := range s.list("modules.alias") {
		if len(words) == 3 && s.infos[normalise(words[2])] != nil {
			info := s.infos[normalise(words[2])]
			info.aliases = append(info.aliases, words[1])
		}
	}
	return s
}

// list returns the words of each line in one of depmod's lists, if it is there.
func (s *moduleSet) list(name string) (lines [][]string) {
	text, _ := s.tree.ReadFile(path.Join(s.dir, name))
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > 0 && words[0][0] != '#' {
			lines = append(lines, words)
		}
	}
	return lines
}

// read returns a module, uncompressed.
func (s *moduleSet) read(name string) ([]byte, error) {
	data, err := s.tree.ReadFile(path.Join(s.dir, s.paths[name]))
	if err == nil {
		data, err = expand(data)
	}
	if err != nil {
		return nil, fmt.Errorf("reading module %s: %w", name, err)
	}
	return data, nil
}

func (s *moduleSet) info(name string) (*moduleInfo, error) {
	if s.infos[name] == nil {
		data, err := s.read(name)
		if err != nil {
			return nil, err
		}
		if s.infos[name], err = parseModinfo(data); err != nil {
			return nil, fmt.Errorf("reading module %s: %w", name, err)
		}
	}
	return s.infos[name], nil
}

func parseModinfo(module []byte) (*moduleInfo, error) {
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return nil, err
	}
	section := file.Section(".modinfo")
	if section == nil {
		return nil, errors.New("it has no .modinfo section")
	}
	text, err := io.ReadAll(io.LimitReader(section.Open(), maxModinfo))
	info := &moduleInfo{}
	for entry := range strings.SplitSeq(string(text), "\x00") {
		switch key, value, _ := strings.Cut(entry, "="); key {
		case "depends":
			info.depends = strings.Fields(strings.ReplaceAll(normalise(value), ",", " "))
		case "softdep":
			info.softdep = append(info.softdep, strings.Fields(value)...)
		case "alias":
			info.aliases = append(info.aliases, value)
		}
	}
	return info, err
}

// providers returns the modules that a soft dependency names, which may be an
// alias: ext4 asks for crc32c, which crc32c_generic is among others.
func (s *moduleSet) providers(alias string) (found []string, _ error) {
	alias = normalise(alias)
	for _, name := range slices.Sorted(maps.Keys(s.paths)) {
		// Reading every module takes seconds, and such aliases follow the name.
		if s.infos[name] == nil && !strings.Contains(name, strings.TrimPrefix(alias, "crypto_")) {
			continue
		}
		info, err := s.info(name)
		if err != nil {
			return nil, err
		}
		if name == alias || slices.ContainsFunc(info.aliases, func(other string) bool { return normalise(other) == alias }) {
			found = append(found, name)
		}
	}
	return found, nil
}

// closure returns the named modules and all that they need, in load order and
// without those that are built in.
func (s *moduleSet) closure(names []string) (order []string, _ error) {
	seen := map[string]bool{}
	var visit func(names ...string) error
	visitSoft := func(softdep []string, when string) error {
		active := false
		for _, word := range softdep {
			if strings.HasSuffix(word, ":") {
				active = word == when
			} else if active {
				providers, err := s.providers(word)
				if err = errors.Join(err, visit(providers...)); err != nil {
					return err
				}
			}
		}
		return nil
	}
	visit = func(names ...string) error {
		for _, name := range names {
			if name = normalise(name); seen[name] || s.builtin[name] {
				continue
			}
			if seen[name] = true; s.paths[name] == "" {
				return fmt.Errorf("the kernel has no module %q%s", name, suggest.Hint(name, slices.Sorted(maps.Keys(s.paths))))
			}
			info, err := s.info(name)
			if err != nil {
				return err
			}
			if err := errors.Join(visitSoft(info.softdep, "pre:"), visit(info.depends...)); err != nil {
				return fmt.Errorf("for %s: %w", name, err)
			}
			order = append(order, name)
			if err := visitSoft(info.softdep, "post:"); err != nil {
				return err
			}
		}
		return nil
	}
	err := visit(names...)
	return order, err
}
