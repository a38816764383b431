package fetch

import (
	"io"
	"strings"
	"testing"
)

func TestExpansionFollowsTheBytesThatWereRead(t *testing.T) {
	const chunk = 1 << 20
	endless := readerFunc(func(p []byte) (int, error) { return len(p), nil })
	for _, packed := range []int64{0, chunk} {
		var expansion Expansion
		if _, err := io.CopyN(io.Discard, expansion.Packed(endless), packed); err != nil {
			t.Fatal(err)
		}
		plain, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, expansion.Plain(endless), make([]byte, chunk))
		if want := 8<<30 + 200*packed; plain != want || err == nil || !strings.Contains(err.Error(), "limit of 8") {
			t.Errorf("%d packed bytes gave %d, want %d, with %v", packed, plain, want, err)
		}
	}
}
