package filewire

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"testing"
)

var (
	sampleRequest = Request{ID: 1, Op: Write, Mount: 2, Mode: 0o644, Handle: 3, Ino: 4, Offset: 5, Size: -1, Path: "a/b", Target: "c", Data: []byte("d")}
	sampleMessage = Message{ID: 1, Kind: Reply, Mount: 2, Errno: 13, MayPost: true, Data: []byte("z"), Facts: []Fact{
		{Dir: "d", Name: "f", Flags: Whole, Content: []byte("c"), Attr: Attr{1, 2, 3, 4, 5, 6, TypeRegular, 7}},
		{Dir: "d", Flags: Listed, Content: []byte{}},
	}}
)

func encodeRequest(r Request) []byte { return append(r.AppendHead(nil), r.Data...) }
func encodeMessage(m Message) []byte { return append(m.AppendHead(nil), m.Data...) }

// Images carry their agent, so these bytes must never change.
func TestFormat(t *testing.T) {
	for got, want := range map[string]string{
		hex.EncodeToString(encodeRequest(sampleRequest)): "35000000" + "01000000" + "0602a401" + "0300000000000000" + "0400000000000000" +
			"0500000000000000" + "ffffffffffffffff" + "03000100" + "612f626364",
		hex.EncodeToString(encodeMessage(sampleMessage)): "86000000" + "01000000" + "01020d01" + "02000000" +
			"080100010001000000" + "0100000000000000" + "0200000000000000" + "0300000000000000" + "0400000000000000" +
			"05000000" + "06000000" + "00800000" + "07000000" + "646663" +
			"04" + hex.EncodeToString(make([]byte, 56)) + "7a",
	} {
		if got != want {
			t.Errorf("\n got %s\nwant %s", got, want)
		}
	}
	var r Request
	if err := r.Decode(encodeRequest(sampleRequest)); err != nil || !reflect.DeepEqual(r, sampleRequest) {
		t.Errorf("decoded %+v, %v", r, err)
	}
	var m Message
	if err := m.Decode(encodeMessage(sampleMessage)); err != nil || !reflect.DeepEqual(m, sampleMessage) {
		t.Errorf("decoded %+v, %v", m, err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(encodeRequest(sampleRequest))
	f.Add(encodeMessage(sampleMessage))
	f.Fuzz(func(t *testing.T, frame []byte) {
		var r Request
		if r.Decode(frame) == nil && !bytes.Equal(encodeRequest(r)[LengthSize:], frame[LengthSize:]) {
			t.Errorf("%+v does not encode as it came", r)
		}
		var m, again Message
		if m.Decode(frame) == nil && (again.Decode(encodeMessage(m)) != nil || !reflect.DeepEqual(m, again)) {
			t.Errorf("%+v came back as %+v", m, again)
		}
	})
}
