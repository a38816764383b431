package imagediff

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
)

var signs = map[Kind]string{Added: "+", Removed: "-", Changed: "~"}

// Print writes the report for people. Equal images print nothing.
func (r *Report) Print(w io.Writer) error {
	out := bufio.NewWriter(w)
	line := func(text string) { _, _ = out.WriteString(text + "\n") } // Flush reports the first error
	for _, section := range []struct {
		title  string
		values []Value
	}{{"Settings:", r.Settings}, {"Packages:", r.Packages}} {
		if len(section.values) > 0 {
			line(section.title)
		}
		for _, v := range section.values {
			value := printable(v.From + v.To)
			if v.Change == Changed {
				value = printable(v.From) + " -> " + printable(v.To)
			}
			line(fmt.Sprintf("  %s %s %s", signs[v.Change], printable(v.Name), value))
		}
	}
	if len(r.Files) > 0 || r.OnlyTimes > 0 {
		line("Files:")
	}
	for _, f := range r.Files {
		text := "  " + signs[f.Change] + " " + printable(f.Path)
		if len(f.Aspects) > 0 {
			names := make([]string, len(f.Aspects))
			for i, aspect := range f.Aspects {
				names[i] = string(aspect)
			}
			text += " (" + strings.Join(names, ", ") + ")"
		}
		line(text)
	}
	if r.OnlyTimes > 0 {
		line(fmt.Sprintf("  %d differ only in their time; --times lists them", r.OnlyTimes))
	}
	return out.Flush()
}

// printable quotes text that is empty or could drive a terminal.
func printable(text string) string {
	if quoted := strconv.Quote(text); text == "" || quoted != `"`+text+`"` {
		return quoted
	}
	return text
}
