package ingress

import (
	"cmp"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// stripped returns the part of a request's path that the backend does not see.
func (r Route) stripped() string {
	if r.KeepPrefix {
		return ""
	}
	return r.Prefix
}

func escapePath(path string) string { return (&url.URL{Path: path}).EscapedPath() }

// stripPrefix leaves the rest of the path spelt as the client spelt it.
func stripPrefix(u *url.URL, prefix string) {
	escaped := u.EscapedPath()
	for range len(prefix) {
		if escaped[0] == '%' {
			escaped = escaped[2:]
		}
		escaped = escaped[1:]
	}
	if strings.HasPrefix(escaped, "%") {
		escaped = "/" + escaped[len("%2F"):] // A request's target must start with a real slash.
	}
	u.Path, u.RawPath = cmp.Or(u.Path[len(prefix):], "/"), escaped
}

var cookiePath = regexp.MustCompile(`(?i)(;\s*path=)(/[^;]+)`)

// restorePrefix makes a backend's redirects and cookies fit the client's view.
func restorePrefix(response *http.Response, route Route) {
	request, prefix := response.Request, escapePath(route.stripped())
	// A backend that heeds X-Forwarded-Prefix has added the prefix itself, unless
	// its own paths happen to start the same way.
	ownPathsLookAlike := isUnder(request.URL.EscapedPath(), prefix)
	outside := func(path string) string {
		if isUnder(path, prefix) && !ownPathsLookAlike {
			return path
		}
		return prefix + path
	}
	for _, name := range []string{"Location", "Content-Location"} {
		target, err := url.Parse(response.Header.Get(name))
		if err != nil {
			continue
		}
		switch {
		case isBackend(target, route.Port):
			target.Scheme, target.Host = "http", request.Host
		case prefix == "":
			continue
		case target.Host == "" && strings.HasPrefix(target.Path, "/"):
		case target.Host == "" || !strings.EqualFold(target.Host, request.Host):
			continue
		}
		target.RawPath = outside(cmp.Or(target.EscapedPath(), "/"))
		target.Path, _ = url.PathUnescape(target.RawPath) // Both of its parts were escaped by package url.
		response.Header.Set(name, target.String())
	}
	cookies := response.Header["Set-Cookie"]
	for i, cookie := range cookies {
		if at := cookiePath.FindStringSubmatchIndex(cookie); at != nil {
			cookies[i] = cookie[:at[4]] + outside(cookie[at[4]:at[5]]) + cookie[at[5]:]
		}
	}
}

// isBackend reports whether a URL is the backend's as seen from inside the guest.
func isBackend(u *url.URL, port uint16) bool {
	address := net.ParseIP(u.Hostname())
	local := u.Hostname() == "localhost" || address.IsLoopback() || address.IsUnspecified()
	return local && u.Scheme == "http" && cmp.Or(u.Port(), "80") == strconv.Itoa(int(port))
}
