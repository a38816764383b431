package secrets

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"
)

const readSize = 32 << 10

// Masker turns values back into placeholders. It never changes.
type Masker struct {
	hidden, shown [][]byte // the longest first
}

func newMasker(swaps []swap) *Masker {
	swaps = slices.DeleteFunc(swaps, func(s swap) bool { return len(s.hidden) < MinMasked })
	if len(swaps) == 0 {
		return nil
	}
	slices.SortStableFunc(swaps, func(a, b swap) int {
		return cmp.Or(len(b.hidden)-len(a.hidden), strings.Compare(a.hidden, b.hidden))
	})
	m := &Masker{}
	for _, s := range slices.CompactFunc(swaps, func(a, b swap) bool { return a.hidden == b.hidden }) {
		m.hidden, m.shown = append(m.hidden, []byte(s.hidden)), append(m.shown, []byte(s.shown))
	}
	return m
}

// keepingLength returns a masker whose placeholders are cut or padded to the
// length of what they hide, for formats that count their bytes.
func (m *Masker) keepingLength() *Masker {
	fitted := &Masker{hidden: m.hidden}
	for i, hidden := range m.hidden {
		shown := bytes.Repeat([]byte("*"), len(hidden))
		copy(shown, m.shown[i])
		fitted.shown = append(fitted.shown, shown)
	}
	return fitted
}

// String masks a whole text. A nil Masker returns it as it is.
func (m *Masker) String(text string) string {
	if m == nil {
		return text
	}
	masked, _ := m.mask(nil, []byte(text), true)
	return string(masked)
}

// mask appends data to out, masked. Unless data is final, it leaves over an end
// that might be the start of a value, and nothing more.
func (m *Masker) mask(out, data []byte, final bool) (masked, rest []byte) {
	// next holds each text's next occurrence, so that data is searched once for each.
	next := make([]int, len(m.hidden))
	for i := range next {
		next[i] = -1
	}
	undecided := -1
	for done := 0; ; {
		if undecided < done {
			undecided = len(data)
			if !final {
				undecided = done + m.partialStart(data[done:])
			}
		}
		first, at := -1, undecided
		for i, hidden := range m.hidden {
			if next[i] < done {
				next[i] = len(data)
				if found := bytes.Index(data[done:], hidden); found >= 0 {
					next[i] = done + found
				}
			}
			if next[i] < at {
				first, at = i, next[i]
			}
		}
		out = append(out, data[done:at]...)
		if first < 0 {
			return out, data[at:]
		}
		out, done = append(out, m.shown[first]...), at+len(m.hidden[first])
	}
}

// partialStart returns where the longest end of data starts that more data
// could turn into a hidden text.
func (m *Masker) partialStart(data []byte) int {
	for start := max(0, len(data)-len(m.hidden[0])+1); start < len(data); start++ {
		for _, hidden := range m.hidden {
			if len(hidden) > len(data)-start && bytes.HasPrefix(hidden, data[start:]) {
				return start
			}
		}
	}
	return len(data)
}

// Reader masks a stream, wherever its reads split it.
func (m *Masker) Reader(r io.Reader) io.Reader { return &maskingReader{masker: m, source: r} }

type maskingReader struct {
	masker *Masker
	source io.Reader
	held   []byte // read, but not yet decided on
	out    []byte
	ready  []byte // the part of out that is not yet returned
	err    error
}

func (r *maskingReader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		data := slices.Grow(r.held, readSize)
		var n int
		n, r.err = r.source.Read(data[len(data):cap(data)])
		// A stream that breaks off keeps what was held back: it may be most of a value.
		var rest []byte
		r.out, rest = r.masker.mask(r.out[:0], data[:len(data)+n], errors.Is(r.err, io.EOF))
		r.ready, r.held = r.out, append(data[:0], rest...)
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	return n, nil
}

// Find reads r until it meets a value, in any form that would be masked, and
// returns its secret's name. It returns "" if there is none.
func (v *Vault) Find(r io.Reader) (string, error) {
	maskers, longest := map[string]*Masker{}, 0
	for name := range v.Placeholders() {
		if m := v.Masker(func(other string) bool { return other == name }); m != nil {
			maskers[name], longest = m, max(longest, len(m.hidden[0]))
		}
	}
	window := make([]byte, 0, longest+8*readSize)
	for len(maskers) > 0 {
		n, err := r.Read(window[len(window):cap(window)])
		window = window[:len(window)+n]
		for name, m := range maskers {
			if slices.ContainsFunc(m.hidden, func(hidden []byte) bool { return bytes.Contains(window, hidden) }) {
				return name, nil
			}
		}
		if err == io.EOF {
			break
		} else if err != nil {
			return "", err
		}
		window = append(window[:0], window[max(0, len(window)-longest):]...)
	}
	return "", nil
}
