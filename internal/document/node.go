package document

import "fmt"

// node is a value of either syntax. A scalar keeps its text as written, so the
// field that receives it decides what 3.20, 0755 and no mean.
type node struct {
	kind    kind
	line    int
	text    string
	items   []*node
	members []member
}

type member struct {
	name  string
	line  int
	value *node
}

type kind int

const (
	null kind = iota
	scalar
	list
	mapping
)

// describe names a node in "want X, not Y".
func (n *node) describe() string {
	switch n.kind {
	case scalar:
		return fmt.Sprintf("%.40q", n.text)
	case list:
		return "a list"
	case mapping:
		return "keys and values"
	}
	return "nothing"
}

// budget enforces the limits on a document's shape while it is parsed.
type budget struct{ values, text int }

func (b *budget) spend(depth, text int) error {
	if b.text += text; b.text > maxText {
		return fmt.Errorf("the file's aliases expand to more than the limit of %d MiB", maxText>>20)
	}
	if b.values++; b.values > maxValues {
		return fmt.Errorf("the file holds more than the limit of %d values, counting what its aliases repeat", maxValues)
	}
	if depth > maxDepth {
		return fmt.Errorf("values are nested more than the limit of %d deep; does an alias lead to itself?", maxDepth)
	}
	return nil
}
