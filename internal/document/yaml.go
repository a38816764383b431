package document

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// parseYAML returns nil after a fault that leaves nothing to decode.
func (d *Document) parseYAML(text string) *node {
	raw, err := firstDocument(text)
	if err != nil && strings.HasPrefix(strings.TrimSpace(text), "```") {
		d.faultAt(1, "", errors.New("the file starts with Markdown's ```; remove that line and the closing one"))
		return nil
	}
	if err != nil || strings.Contains(text, "\u00a0") {
		// Mend the indentation, if that is the trouble, to find the other faults too.
		if mended := d.mendIndentation(text, err != nil); mended != text {
			if raw, err = firstDocument(mended); err != nil {
				return nil
			}
		}
	}
	if err != nil {
		line, explained := explainSyntax(err, text)
		d.faultAt(line, "", explained)
		return nil
	}
	if raw == nil {
		d.faultAt(1, "", errors.New("the file is empty; want keys and values in YAML or JSON"))
		return nil
	}
	c := &converter{lines: strings.Split(text, "\n")}
	root, err := c.convert(raw, 0)
	if err != nil {
		d.faultAt(c.line, "", err)
		return nil
	}
	return root
}

// firstDocument returns the only document that has content, or nil.
func firstDocument(text string) (*yaml.Node, error) {
	var first *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var next yaml.Node
		if err := decoder.Decode(&next); errors.Is(err, io.EOF) {
			return first, nil
		} else if err != nil {
			return nil, err
		}
		if len(next.Content) == 0 || next.Content[0].Tag == "!!null" {
			continue
		}
		if first != nil {
			return nil, fmt.Errorf("line %d: a second document begins; give each a file of its own", next.Line)
		}
		first = next.Content[0]
	}
}

// mendIndentation reports the lines that are indented with something other than
// spaces, and returns the text with spaces there. Tabs are legal inside a block
// of text, so they count only in a file that did not parse.
func (d *Document) mendIndentation(text string, tabs bool) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		rest := strings.TrimLeft(line, " \t\u00a0")
		indent := line[:len(line)-len(rest)]
		key, value, isPair := strings.Cut(strings.TrimPrefix(rest, "- "), ":")
		if !isPair || strings.ContainsAny(key, " \t") {
			key = ""
		}
		switch {
		case key != "" && strings.HasPrefix(value, "\u00a0"):
			d.faultAt(i+1, key, errors.New("a no-break space follows the colon, as copied from a web page; retype it"))
			rest = strings.Replace(rest, "\u00a0", " ", 1)
		case strings.Contains(indent, "\u00a0"):
			d.faultAt(i+1, "", errors.New("the line is indented with no-break spaces, as copied from a web page; retype them"))
		case tabs && strings.Contains(indent, "\t") && rest != "":
			d.faultAt(i+1, key, errors.New("the line is indented with a tab; YAML needs spaces"))
		default:
			continue
		}
		lines[i] = strings.NewReplacer("\t", "  ", "\u00a0", " ").Replace(indent) + rest
	}
	return strings.Join(lines, "\n")
}

// explainSyntax takes the line out of the parser's message and adds the likely fix.
func explainSyntax(err error, text string) (int, error) {
	message, line := strings.TrimPrefix(err.Error(), "yaml: "), 1
	if rest, ok := strings.CutPrefix(message, "line "); ok {
		number, rest, _ := strings.Cut(rest, ": ")
		if n, err := strconv.Atoi(number); err == nil {
			message, line = rest, n
		}
	} else if rest, ok := strings.CutPrefix(message, "unknown anchor '"); ok {
		name, _, _ := strings.Cut(rest, "'")
		before, _, _ := strings.Cut(text, "*"+name)
		line += strings.Count(before, "\n")
	}
	for _, known := range []struct{ symptom, fix string }{
		{"mapping values are not allowed", `check the indentation, and quote a value that holds ": "`},
		{"expected alphabetic or numeric", `quote a value that starts with * or &`},
		{"unknown anchor", `define it first, or quote a value that starts with *`},
		{"cannot start any token", "quote a value that starts with @, % or `"},
		{"expected key", "check the indentation and the quotes from here on"},
		{"expected '-'", "check the indentation of this list"},
		{"expected ':'", "write KEY: VALUE, with a space after the colon"},
		{"expected ',' or", "close the bracket, and quote values that start with ! or hold punctuation"},
		{"end of stream", "close the quote"},
		{"escape", "use single quotes around backslashes"},
	} {
		if strings.Contains(message, known.symptom) {
			return line, fmt.Errorf("not valid YAML: %s; %s", message, known.fix)
		}
	}
	return line, fmt.Errorf("not valid YAML: %s", message)
}

// converter expands aliases and merge keys.
type converter struct {
	budget
	lines []string
	line  int // of the latest node
}

// hasEmptyTag reports whether a scalar starts with a lone !, which the parser
// drops without a trace, turning the command "! grep x" into its opposite.
func (c *converter) hasEmptyTag(raw *yaml.Node) bool {
	const maxTagColumn = 1000 // keeps a file that is one long line from taking quadratic time
	if raw.Kind != yaml.ScalarNode || raw.Line < 1 || raw.Line > len(c.lines) || raw.Column < 1 || raw.Column > maxTagColumn {
		return false
	}
	rest := c.lines[raw.Line-1]
	for range raw.Column - 1 {
		_, size := utf8.DecodeRuneInString(rest)
		rest = rest[size:]
	}
	return strings.HasPrefix(rest, "! ")
}

func (c *converter) convert(raw *yaml.Node, depth int) (*node, error) {
	c.line = raw.Line
	if err := c.spend(depth, len(raw.Value)); err != nil {
		return nil, err
	}
	if c.hasEmptyTag(raw) {
		return nil, errors.New("YAML would drop the ! before this value; put the whole value in quotes")
	}
	n := &node{line: raw.Line}
	if strings.HasPrefix(raw.Tag, "!") && !strings.HasPrefix(raw.Tag, "!!") {
		// To YAML a bare !wget is a tag without a value. Its writer meant the text.
		if raw.Kind != yaml.ScalarNode || raw.Value != "" || strings.ContainsAny(raw.Tag, ",]") {
			return nil, fmt.Errorf("YAML reads %s as a tag; put the whole value in quotes", raw.Tag)
		}
		n.kind, n.text = scalar, raw.Tag
		return n, nil
	}
	switch raw.Kind {
	case yaml.AliasNode:
		return c.convert(raw.Alias, depth+1)
	case yaml.MappingNode:
		n.kind = mapping
		return n, c.members(n, raw.Content, depth)
	case yaml.SequenceNode:
		n.kind = list
		for _, rawItem := range raw.Content {
			item, err := c.convert(rawItem, depth+1)
			if err != nil {
				return nil, err
			}
			n.items = append(n.items, item)
		}
	default:
		if raw.Tag != "!!null" {
			n.kind, n.text = scalar, raw.Value
		}
	}
	return n, nil
}

func (c *converter) members(n *node, content []*yaml.Node, depth int) error {
	var merged []*node
	taken := map[string]bool{}
	for i := 0; i+1 < len(content); i += 2 {
		key := content[i]
		value, err := c.convert(content[i+1], depth+1)
		if err != nil {
			return err
		}
		c.line = key.Line
		switch {
		case key.Kind != yaml.ScalarNode:
			return errors.New("a key must be plain text; quote a value that starts with { or [")
		case key.Tag != "!!merge":
			taken[key.Value] = true
			n.members = append(n.members, member{key.Value, key.Line, value})
		case value.kind == list:
			merged = append(merged, value.items...)
		default:
			merged = append(merged, value)
		}
	}
	for _, source := range merged {
		if source.kind != mapping {
			return fmt.Errorf("<< merges keys and values, not %s", source.describe())
		}
		for _, m := range source.members {
			if !taken[m.name] {
				taken[m.name] = true
				n.members = append(n.members, m)
			}
		}
	}
	return nil
}
