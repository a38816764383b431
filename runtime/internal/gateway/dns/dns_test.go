package dns

import (
	"fmt"
	"net/netip"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

func TestNamesAreDistinctAndBounded(t *testing.T) {
	var names Names
	for i := range maxNames + 100 {
		name := fmt.Sprintf("host%d.test", i)
		address := names.Address(name)
		if !netip.MustParsePrefix("198.18.0.0/15").Contains(address) || (names.Host(address) == name) != (i < maxNames) {
			t.Fatalf("%s got %s, which is %s's", name, address, names.Host(address))
		}
	}
	if got := names.Host(names.Reserve("db.internal")); got != "db.internal" {
		t.Errorf("a reserved name in a full table reads back as %s", got)
	}
}

func FuzzQuery(f *testing.F) {
	f.Add([]byte("\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x01a\x04test\x00\x00\x01\x00\x01"))
	f.Add([]byte("\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x01\x01a\x00\x00\x1c\x00\x01\x00\x00\x29\x04\xd0\x00\x00\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		query, err := ParseQuery(data)
		if err != nil {
			return
		}
		forwarded, _ := query.pack()
		for _, packed := range [][]byte{query.Answer(netip.IPv4Unspecified()), query.NoRecords(), forwarded} {
			var message dnsmessage.Message
			if err := message.Unpack(packed); err != nil || message.ID != query.header.ID || message.Questions[0].Name.String() != query.Name() {
				t.Fatalf("%q gave %q: %v", data, packed, err)
			}
		}
	})
}
