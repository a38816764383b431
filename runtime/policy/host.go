package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	maxHostName = 253
	maxLabel    = 63
)

// SplitHost reads HOST[:PORT] and returns the host in the one spelling that
// decisions take: a name in lower-case ASCII without a final dot, or an address
// as [netip.Addr] prints it. The port is 0 if there is none.
func SplitHost(authority string) (host string, port uint16, err error) {
	if host, port, err = splitPort(authority); err != nil {
		return "", 0, err
	}
	host, err = canonicalHost(host, false)
	return host, port, err
}

func splitPort(authority string) (host string, port uint16, err error) {
	host, portText, hasPort := authority, "", false
	if inner, bracketed := strings.CutPrefix(authority, "["); bracketed {
		var closed bool
		host, portText, closed = strings.Cut(inner, "]")
		portText, hasPort = strings.CutPrefix(portText, ":")
		if !closed || !strings.Contains(host, ":") || !hasPort && portText != "" {
			return "", 0, errors.New("brackets go around an IPv6 address, as in [::1]:443")
		}
	} else if strings.Count(authority, ":") == 1 {
		host, portText, hasPort = strings.Cut(authority, ":")
	}
	if !hasPort {
		return host, 0, nil
	}
	number, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || number == 0 {
		return "", 0, errors.New("a port is a number from 1 to 65535")
	}
	return host, uint16(number), nil
}

func canonicalHost(host string, wildcards bool) (string, error) {
	if len(host) > 4*maxHostName {
		return "", errNameTooLong
	}
	if strings.Contains(host, ":") {
		address, err := netip.ParseAddr(host)
		if err != nil || address.Zone() != "" {
			return "", errors.New("it is not an IPv6 address without a zone")
		}
		return address.Unmap().String(), nil
	}
	if strings.ContainsFunc(host, func(r rune) bool { return r >= utf8.RuneSelf }) {
		var err error
		if host, err = idna.New(idna.MapForLookup(), idna.StrictDomainName(false)).ToASCII(host); err != nil {
			return "", errors.New("it is not a valid international name")
		}
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if len(host) > maxHostName {
		return "", errNameTooLong
	}
	labels := strings.Split(host, ".")
	for _, label := range labels {
		if label == "" || len(label) > maxLabel {
			return "", fmt.Errorf("each part of a name has 1 to %d characters", maxLabel)
		}
		for _, r := range label {
			if !isAlphanumeric(r) && r != '-' && r != '_' && (r != '*' || !wildcards) {
				return "", fmt.Errorf("a name cannot hold %q", r)
			}
		}
	}
	if isNumber(labels[len(labels)-1]) && !strings.Contains(host, "*") {
		return canonicalIPv4(labels)
	}
	return host, nil
}

var errNameTooLong = fmt.Errorf("a name has at most %d characters", maxHostName)

func isNumber(label string) bool {
	if digits, hex := strings.CutPrefix(label, "0x"); hex {
		return strings.Trim(digits, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}

// canonicalIPv4 reads the spellings that inet_aton takes: one to four numbers in
// decimal, octal or hexadecimal, of which the last fills the remaining bytes.
func canonicalIPv4(parts []string) (string, error) {
	var value uint64
	for i, part := range parts {
		bits := 8
		if i == len(parts)-1 {
			bits = 8 * (4 - i)
		}
		number, err := strconv.ParseUint(part, 0, max(bits, 8))
		if err != nil || !isNumber(part) || i > 3 {
			return "", errors.New("it ends in a number but is not an IPv4 address")
		}
		value = value<<bits | number
	}
	return netip.AddrFrom4([4]byte{byte(value >> 24), byte(value >> 16), byte(value >> 8), byte(value)}).String(), nil
}

// bracket returns a host as a pattern or a URL spells it.
func bracket(host string) string {
	if strings.Contains(host, ":") {
		return "[" + host + "]"
	}
	return host
}

func joinPort(host string, port uint16) string {
	if port == 0 {
		return bracket(host)
	}
	return bracket(host) + ":" + strconv.Itoa(int(port))
}

func isDigit(r rune) bool        { return '0' <= r && r <= '9' }
func isAlphanumeric(r rune) bool { return isDigit(r) || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }
func isUnreserved(r rune) bool   { return isAlphanumeric(r) || strings.ContainsRune("-._~", r) }
func isControl(r rune) bool      { return r < ' ' || r == 0x7f }
