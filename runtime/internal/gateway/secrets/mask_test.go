package secrets

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/gondolin/gondolin/runtime/policy"
)

// These overlap one another and themselves.
func testMasker() *Masker {
	return newMasker([]swap{{"abab", "<1>"}, {"ababc", "<2>"}, {"bcab", "<3>"}, {"aaaa", "<4>"}})
}

type chunkReader struct {
	source io.Reader
	size   int
}

func (r chunkReader) Read(p []byte) (int, error) { return r.source.Read(p[:min(len(p), r.size)]) }

func FuzzMaskingIgnoresChunks(f *testing.F) {
	f.Add("xababcabab aaaaaaaaa abcab aba", uint8(0))
	f.Add("abababcbcab", uint8(2))
	oracle := strings.NewReplacer("ababc", "<2>", "abab", "<1>", "bcab", "<3>", "aaaa", "<4>")
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		got, err := io.ReadAll(testMasker().Reader(chunkReader{strings.NewReader(text), int(size) + 1}))
		if want := oracle.Replace(text); err != nil || string(got) != want || testMasker().String(text) != want {
			t.Fatalf("%q in chunks of %d: got %q, %v; want %q", text, size+1, got, err, want)
		}
	})
}

func FuzzFramesKeepTheirLength(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x05xabab\x00\x00\x00\x00\x00"))
	f.Add([]byte("\x81\x04abab\x81\x7e\x00\x02ab\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xffabab"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, header := range []frameHeader{grpcFrame, webSocketFrame} {
			got, err := io.ReadAll(testMasker().frames(bytes.NewReader(data), header))
			if len(got) > len(data) || err == nil && len(got) != len(data) {
				t.Fatalf("%q became %q, %v", data, got, err)
			}
		}
	})
}

func TestBrokenStreamKeepsThePartOfAValue(t *testing.T) {
	broken := errors.New("broken")
	got, err := io.ReadAll(testMasker().Reader(io.MultiReader(strings.NewReader("x bca"), iotest.ErrReader(broken))))
	if string(got) != "x " || !errors.Is(err, broken) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestFindAcrossReads(t *testing.T) {
	vault, _ := NewVault(nil)
	if err := vault.Admit([]policy.Secret{{Name: "A", Value: "first value"}, {Name: "B", Value: "second value"}}); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{"the second%20value.": "B", "Zmlyc3QgdmFsdWU=": "A", "first valu": ""} {
		if got, err := vault.Find(iotest.OneByteReader(strings.NewReader(text))); got != want || err != nil {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}
