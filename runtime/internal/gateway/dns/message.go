package dns

import (
	"errors"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	// MaxQuery leaves room for the longest name and the usual options.
	MaxQuery = 1232
	// syntheticTTL is short so that a resumed guest soon asks its new gateway.
	syntheticTTL = 30
)

// Query is a standard query with one question.
type Query struct {
	header   dnsmessage.Header
	question dnsmessage.Question
	// payload is the reply size that the guest announced, or 0.
	payload int
}

// ParseQuery refuses everything but a standard query with one question.
func ParseQuery(data []byte) (Query, error) {
	var message dnsmessage.Message
	if len(data) > MaxQuery {
		return Query{}, errors.New("it is too long for a DNS query")
	}
	if message.Unpack(data) != nil || message.Response || message.OpCode != 0 || len(message.Questions) != 1 {
		return Query{}, errors.New("it is not a DNS query with one question")
	}
	query := Query{header: message.Header, question: message.Questions[0]}
	for _, extra := range message.Additionals {
		if extra.Header.Type == dnsmessage.TypeOPT {
			query.payload = int(extra.Header.Class)
		}
	}
	return query, nil
}

// Name returns the name that is asked for, as the guest spelt it.
func (q Query) Name() string { return q.question.Name.String() }

// Type returns the record type, such as "AAAA".
func (q Query) Type() string { return strings.TrimPrefix(q.question.Type.String(), "Type") }

// WantsIPv4 reports whether the query is for an A record.
func (q Query) WantsIPv4() bool {
	return q.question.Type == dnsmessage.TypeA && q.question.Class == dnsmessage.ClassINET
}

// WantsIPv6 reports whether the query is for an AAAA record.
func (q Query) WantsIPv6() bool { return q.question.Type == dnsmessage.TypeAAAA }

// Answer returns a reply that holds one IPv4 address.
func (q Query) Answer(address netip.Addr) []byte {
	return q.reply(dnsmessage.RCodeSuccess, dnsmessage.Resource{
		Header: dnsmessage.ResourceHeader{Name: q.question.Name, Class: dnsmessage.ClassINET, TTL: syntheticTTL},
		Body:   &dnsmessage.AResource{A: address.As4()},
	})
}

// NoRecords returns a reply that says that the name has no such record.
func (q Query) NoRecords() []byte { return q.reply(dnsmessage.RCodeSuccess) }

// NoSuchName returns a reply that says that the name does not exist.
func (q Query) NoSuchName() []byte { return q.reply(dnsmessage.RCodeNameError) }

// Failure returns a reply that says that the server failed.
func (q Query) Failure() []byte { return q.reply(dnsmessage.RCodeServerFailure) }

func (q Query) reply(code dnsmessage.RCode, answers ...dnsmessage.Resource) []byte {
	data, _ := (&dnsmessage.Message{
		Header: dnsmessage.Header{
			ID: q.header.ID, Response: true, RCode: code,
			RecursionDesired: q.header.RecursionDesired, RecursionAvailable: true,
		},
		Questions: []dnsmessage.Question{q.question},
		Answers:   answers,
	}).Pack() // What was unpacked can be packed.
	return data
}

// pack writes the question anew, so that nothing else of the guest's travels with it.
func (q Query) pack() ([]byte, error) {
	message := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: q.header.ID, RecursionDesired: q.header.RecursionDesired},
		Questions: []dnsmessage.Question{q.question},
	}
	if q.payload > 0 {
		options := dnsmessage.Resource{Body: &dnsmessage.OPTResource{}}
		if err := options.Header.SetEDNS0(min(q.payload, maxDatagram), dnsmessage.RCodeSuccess, false); err != nil {
			return nil, err
		}
		message.Additionals = append(message.Additionals, options)
	}
	return message.Pack()
}
