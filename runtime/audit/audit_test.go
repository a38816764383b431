package audit_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/gondolin/gondolin/runtime/audit"
)

func TestLineFormat(t *testing.T) {
	var out strings.Builder
	audit.NewWriter(&out).Record(audit.Record{
		Time: time.Unix(1700000000, 0).UTC(), Kind: audit.HTTP, Verdict: audit.Deny,
		Method: "GET", Scheme: "https", Host: "example.com", Port: 443, Path: "/a\n&b", Rule: "default",
	})
	const want = `{"version":1,"time":"2023-11-14T22:13:20Z","kind":"http","verdict":"deny","method":"GET",` +
		`"scheme":"https","host":"example.com","port":443,"path":"/a\n&b","rule":"default"}` + "\n"
	if out.String() != want {
		t.Errorf("got  %s\nwant %s", out.String(), want)
	}
}

func TestSendStampsTheTime(t *testing.T) {
	audit.Sink(nil).Send(audit.Record{})
	var got audit.Record
	audit.Sink(func(r audit.Record) { got = r }).Send(audit.Record{})
	if got.Time.IsZero() {
		t.Error("the record has no time")
	}
}

func TestWriteFailureIsKept(t *testing.T) {
	r, w := io.Pipe()
	r.Close()
	writer := audit.NewWriter(w)
	writer.Record(audit.Record{})
	if !errors.Is(writer.Err(), io.ErrClosedPipe) {
		t.Errorf("Err() = %v", writer.Err())
	}
}
