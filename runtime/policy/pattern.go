package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// glob compiles a pattern in which ** stands for any characters and * for any
// but those in stop. Matching takes linear time, whatever a guest sends.
func glob(pattern, stop string) *regexp.Regexp {
	star := ".*"
	if stop != "" {
		star = "[^" + stop + "]*"
	}
	quoted := regexp.QuoteMeta(strings.ToValidUTF8(pattern, "\uFFFD"))
	if stop == "/" {
		quoted = strings.ReplaceAll(quoted, `/\*\*/`, `/(?:\*\*/)?`)
	}
	return regexp.MustCompile("(?s)^" + strings.NewReplacer(`\*\*`, ".*", `\*`, star).Replace(quoted) + "$")
}

func anyMatches(globs []*regexp.Regexp, text string) bool {
	return slices.ContainsFunc(globs, func(g *regexp.Regexp) bool { return g.MatchString(text) })
}

type hostPattern struct {
	text     string // canonical
	host     string
	port     uint16         // 0 for any
	wildcard *regexp.Regexp // set if host has a *
	prefix   netip.Prefix   // valid for an address or a range
}

func parseHostPattern(text string, shallow bool) (hostPattern, error) {
	text = strings.TrimSpace(text)
	if _, rest, isURL := strings.Cut(text, "://"); isURL {
		authority, _, _ := strings.Cut(rest, "/")
		return hostPattern{}, fmt.Errorf("give a host, not a URL: %q", authority[strings.LastIndex(authority, "@")+1:])
	}
	if text == "" {
		return hostPattern{}, errors.New("a host is missing")
	}
	host, port, err := splitPort(strings.TrimSuffix(text, ":*"))
	if err != nil {
		return hostPattern{}, err
	}
	p := hostPattern{port: port}
	if strings.Contains(host, "/") {
		if p.prefix, err = netip.ParsePrefix(host); err != nil {
			return p, errors.New("it is neither a host nor a range such as 10.0.0.0/8; paths belong in a rule")
		}
		p.prefix = unmapPrefix(p.prefix)
		p.host = p.prefix.String()
	} else if strings.HasPrefix(host, ".") {
		return p, fmt.Errorf("for the names below a domain, write %q", "*"+host)
	} else if p.host, err = canonicalHost(host, true); err != nil {
		return p, err
	} else if address, err := netip.ParseAddr(p.host); err == nil {
		p.prefix = netip.PrefixFrom(address, address.BitLen())
	} else if shallow && strings.Contains(p.host, "*") {
		p.wildcard = glob(p.host, ".")
	} else if strings.Contains(p.host, "*") {
		p.wildcard = glob(p.host, "")
	}
	p.text = joinPort(p.host, port)
	return p, nil
}

func unmapPrefix(prefix netip.Prefix) netip.Prefix {
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix.Masked()
}

func (p hostPattern) String() string { return p.text }

func (p hostPattern) matchesHost(host string) bool {
	switch {
	case p.wildcard != nil:
		return p.wildcard.MatchString(host)
	case p.prefix.IsValid():
		address, err := netip.ParseAddr(host)
		return err == nil && p.prefix.Contains(address)
	}
	return p.host == host
}

func (p hostPattern) matchesPort(port uint16) bool { return p.port == 0 || p.port == port }

type hostPatterns []hostPattern

func (ps hostPatterns) String() string {
	texts := make([]string, len(ps))
	for i, p := range ps {
		texts[i] = p.text
	}
	return strings.Join(texts, ",")
}

func (ps hostPatterns) first(matches func(hostPattern) bool) (hostPattern, bool) {
	if i := slices.IndexFunc(ps, matches); i >= 0 {
		return ps[i], true
	}
	return hostPattern{}, false
}

func (ps hostPatterns) find(host string, port uint16) (hostPattern, bool) {
	return ps.first(func(p hostPattern) bool { return p.matchesPort(port) && p.matchesHost(host) })
}

// findAddress looks only at addresses and ranges.
func (ps hostPatterns) findAddress(address netip.Addr, port uint16) (hostPattern, bool) {
	return ps.first(func(p hostPattern) bool { return p.matchesPort(port) && p.prefix.Contains(address) })
}

// name reports whether a pattern names host, on whichever port.
func (ps hostPatterns) name(host string) bool {
	return slices.ContainsFunc(ps, func(p hostPattern) bool { return p.matchesHost(host) })
}

func (ps hostPatterns) overlap(other hostPattern) bool {
	return slices.ContainsFunc(ps, func(p hostPattern) bool {
		return (other.port == 0 || p.matchesPort(other.port)) &&
			(p.matchesHost(other.host) || other.matchesHost(p.host) || p.prefix.Overlaps(other.prefix))
	})
}

// SplitPattern is [SplitHost] for a host pattern.
func SplitPattern(pattern string) (host string, port uint16, err error) {
	p, err := parseHostPattern(pattern, false)
	return p.host, p.port, err
}
