package meta

import (
	"cmp"
	"slices"
	"strings"
)

// AddToWorld does what "apk add" does: dep takes the place of an entry of the
// same name, and the world stays sorted.
func AddToWorld(world []Dependency, dep Dependency) []Dependency {
	world = slices.DeleteFunc(slices.Clone(world), func(old Dependency) bool { return old.Name == dep.Name })
	world = append(world, dep)
	slices.SortFunc(world, func(a, b Dependency) int { return cmp.Compare(a.Name, b.Name) })
	return world
}

// ParseWorld reads the text of /etc/apk/world.
func ParseWorld(text string) ([]Dependency, error) {
	var world []Dependency
	for word := range strings.FieldsSeq(text) {
		dep, err := ParseDependency(word)
		if err != nil {
			return nil, err
		}
		world = append(world, dep)
	}
	return world, nil
}
