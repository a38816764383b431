package policy

import (
	"errors"
	"net/url"
	"path"
	"strings"
	"unicode/utf8"
)

// normalPath is a request's path in the forms that rules look at.
type normalPath struct {
	// sent is what goes upstream: no dot segments, no repeated slashes, and no
	// escape that hides an ordinary character.
	sent string
	// decoded has every escape undone but those of slashes.
	decoded string
	// readings are what a lenient server might take the path for, in lower case.
	readings        []string
	hasEncodedSlash bool
}

// normalisePath refuses a path that servers resolve in different ways.
func normalisePath(escaped string) (normalPath, error) {
	if !strings.HasPrefix(escaped, "/") {
		return normalPath{}, errors.New("the path does not start with a slash")
	}
	var p normalPath
	var sent, decoded []string
	var directory bool
	for segment := range strings.SplitSeq(escaped[1:], "/") {
		text, err := url.PathUnescape(segment)
		if err != nil {
			return p, errors.New("the path has a malformed % escape")
		}
		if directory = text == "" || text == "." || text == ".."; directory {
			if text == ".." && len(sent) > 0 {
				sent, decoded = sent[:len(sent)-1], decoded[:len(decoded)-1]
			}
			continue
		}
		if err := checkSegment(text); err != nil {
			return p, err
		}
		p.hasEncodedSlash = p.hasEncodedSlash || strings.Contains(text, "/")
		sent = append(sent, normaliseEscapes(segment))
		decoded = append(decoded, strings.ReplaceAll(text, "/", "%2F"))
	}
	if directory {
		sent, decoded = append(sent, ""), append(decoded, "")
	}
	p.sent, p.decoded = "/"+strings.Join(sent, "/"), "/"+strings.Join(decoded, "/")

	lower := strings.ToLower(p.decoded)
	split := strings.ReplaceAll(lower, "%2f", "/")
	for _, reading := range []string{lower, split, withoutParameters(split)} {
		reading = path.Clean(reading)
		p.readings = append(p.readings, reading, strings.TrimSuffix(reading, "/")+"/")
	}
	return p, nil
}

func checkSegment(text string) error {
	if strings.ContainsFunc(text, isControl) || strings.Contains(text, `\`) || !utf8.ValidString(text) {
		return errors.New("the path has a backslash, a control character or bytes that are not UTF-8")
	}
	for i := range len(text) - 2 {
		if hidden, err := url.PathUnescape(text[i : i+3]); text[i] == '%' && err == nil &&
			(isUnreserved(rune(hidden[0])) || strings.Contains(`/\%;`, hidden)) {
			return errors.New("the path is escaped twice")
		}
	}
	for part := range strings.SplitSeq(withoutParameters(text), "/") {
		if part == "." || part == ".." {
			return errors.New("the path has a disguised dot segment")
		}
	}
	return nil
}

// withoutParameters drops what follows a semicolon in each segment, as servlet
// containers do.
func withoutParameters(text string) string {
	segments := strings.Split(text, "/")
	for i := range segments {
		segments[i], _, _ = strings.Cut(segments[i], ";")
	}
	return strings.Join(segments, "/")
}

// normaliseEscapes takes a segment whose escapes are well formed.
func normaliseEscapes(segment string) string {
	var out strings.Builder
	for i := 0; i < len(segment); i++ {
		if segment[i] != '%' {
			if strings.IndexByte("!$&'()*+,;=:@[]", segment[i]) >= 0 {
				out.WriteByte(segment[i])
			} else {
				out.WriteString(url.PathEscape(segment[i : i+1]))
			}
			continue
		}
		escape := segment[i : i+3]
		if plain, _ := url.PathUnescape(escape); isUnreserved(rune(plain[0])) {
			out.WriteString(plain)
		} else {
			out.WriteString(strings.ToUpper(escape))
		}
		i += 2
	}
	return out.String()
}
