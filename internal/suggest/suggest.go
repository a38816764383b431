// Package suggest finds the names that a mistyped one was probably meant to be.
package suggest

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

const maxSuggestions = 3

// Near returns up to three of the candidates that are closest to word, and none
// that is far from it. Letter case and the separators - and _ do not count.
func Near(word string, candidates []string) []string {
	folded := fold(word)
	limit := min(1+len(folded)/5, 3)
	var best []string
	for _, candidate := range candidates {
		other := fold(candidate)
		if candidate == word || max(len(other)-len(folded), len(folded)-len(other)) > limit {
			continue
		}
		switch d := distance(folded, other); {
		case d < limit:
			best, limit = []string{candidate}, d
		case d == limit:
			best = append(best, candidate)
		}
	}
	slices.SortFunc(best, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	best = slices.Compact(best)
	return best[:min(len(best), maxSuggestions)]
}

// Hint returns `; did you mean "x"?` for the end of a message, or nothing when
// no candidate is near.
func Hint(word string, candidates []string) string {
	near := Near(word, candidates)
	if len(near) == 0 {
		return ""
	}
	for i, name := range near {
		near[i] = strconv.Quote(name)
	}
	return "; did you mean " + strings.Join(near, " or ") + "?"
}

func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '_' {
			return -1
		}
		return r
	}, strings.ToLower(name))
}

// distance is the edit distance, except that two swapped neighbours, the
// commonest slip of all, count as one edit.
func distance(a, b string) int {
	d := levenshtein.ComputeDistance(a, b)
	if d == 2 && len(a) == len(b) {
		for i := range len(a) - 1 {
			if a[i] != b[i] {
				if a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:] {
					return 1
				}
				break
			}
		}
	}
	return d
}
