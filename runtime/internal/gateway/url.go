package gateway

import (
	"net"
	"net/url"
	"strconv"
	"strings"
)

var defaultPorts = map[string]uint16{"http": 80, "https": 443}

func joinHostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

func bracket(host string) string { return strings.TrimSuffix(net.JoinHostPort(host, ""), ":") }

// urlHost leaves out a scheme's default port.
func urlHost(scheme, host string, port uint16) string {
	if port == defaultPorts[scheme] {
		return bracket(host)
	}
	return joinHostPort(host, port)
}

// wirePath returns a path as it was sent. URL.EscapedPath would spell it anew,
// and lose its encoded slashes, if any character in it should have been escaped.
func wirePath(u *url.URL) string {
	if decoded, err := url.PathUnescape(u.RawPath); u.RawPath != "" && err == nil && decoded == u.Path {
		return u.RawPath
	}
	if u.Path == "" {
		return "/"
	}
	return u.EscapedPath()
}

// setWirePath makes a request for u carry exactly the escaped path.
func setWirePath(u *url.URL, escaped string) {
	u.Path, _ = url.PathUnescape(escaped) // It has been unescaped before.
	if u.RawPath = escaped; u.EscapedPath() != escaped {
		u.Opaque = escaped
	}
}

func isLocalhost(host string) bool {
	return host == "localhost" || strings.HasSuffix(host, ".localhost")
}
