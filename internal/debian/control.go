package debian

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
)

// maxStanza is far above the largest real one, which is about 80 KiB.
const maxStanza = 4 << 20

// A stanza is one paragraph of a control file, as written. Fields are found on
// demand, since an index has 60,000 stanzas and few of their fields matter.
type stanza string

// stanzas splits a deb822 file at its blank lines, and drops comments.
func stanzas(r io.Reader) iter.Seq2[stanza, error] {
	return func(yield func(stanza, error) bool) {
		lines := bufio.NewScanner(r)
		lines.Buffer(make([]byte, 64<<10), maxStanza)
		var text []byte
		for lines.Scan() && len(text) <= maxStanza {
			switch line := lines.Bytes(); {
			case isBlank(line):
				if len(text) > 0 && !yield(stanza(text), nil) {
					return
				}
				text = text[:0]
			case line[0] != '#':
				text = append(append(text, line...), '\n')
			}
		}
		switch err := lines.Err(); {
		case errors.Is(err, bufio.ErrTooLong) || len(text) > maxStanza:
			yield("", fmt.Errorf("a paragraph is longer than the limit of %d bytes", maxStanza))
		case err != nil:
			yield("", err)
		case len(text) > 0:
			yield(stanza(text), nil)
		}
	}
}

func isBlank(line []byte) bool {
	for _, c := range line {
		if c != ' ' && c != '\t' {
			return false
		}
	}
	return true
}

// firstStanza reads a file that has one paragraph.
func firstStanza(text string) (stanza, error) {
	for s, err := range stanzas(strings.NewReader(text)) {
		return s, err
	}
	return "", errors.New("it is empty")
}

// fields yields each name and its value, continuation lines included.
func (s stanza) fields() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for rest := string(s); rest != ""; {
			end := 0
			for end == 0 || end < len(rest) && (rest[end] == ' ' || rest[end] == '\t') {
				next := strings.IndexByte(rest[end:], '\n')
				if next < 0 {
					next = len(rest) - end - 1
				}
				end += next + 1
			}
			name, value, isField := strings.Cut(rest[:end], ":")
			if rest = rest[end:]; isField && !yield(name, strings.TrimSpace(value)) {
				return
			}
		}
	}
}

// get returns a field's value, or nothing. Names have no letter case.
func (s stanza) get(name string) string {
	for field, value := range s.fields() {
		if strings.EqualFold(field, name) {
			return value
		}
	}
	return ""
}
