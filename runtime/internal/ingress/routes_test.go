package ingress

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
)

const sample = "\uFEFF# routes\r\n/ :1\r\n\r\n/api/ :2 # old\n/api :3 later=yes\n\t/api/v%202\t:4 strip_prefix=False\n"

func TestParse(t *testing.T) {
	table, err := Parse(sample)
	if want := (Table{{"/api/v 2", 4, true}, {"/api", 3, false}, {"", 1, false}}); err != nil || !slices.Equal(table, want) {
		t.Fatalf("got %v, %v; want %v", table, err, want)
	}
	for path, port := range map[string]uint16{"/": 1, "/apix": 1, "/api": 3, "/api/": 3, "/api/v 2/x": 4} {
		if route, _ := table.find(path); route.Port != port {
			t.Errorf("%s leads to port %d, want %d", path, route.Port, port)
		}
	}
}

func TestParseNamesTheFault(t *testing.T) {
	var many strings.Builder
	for i := range maxRoutes + 1 {
		fmt.Fprintf(&many, "/%d :80\n", i)
	}
	for text, want := range map[string]string{
		"/ :80\n/api":                      "listeners:2: a route is a prefix and a port",
		"/ 8080":                           "write a colon",
		"/ host:80":                        "write a colon",
		"/ :65536":                         "up to 65535",
		"/ :0":                             "from 1 to 65535",
		"api :80":                          "start with a slash",
		"/api/* :80":                       "not a plain path",
		"/a/../b :80":                      "not a plain path",
		"//elsewhere :80":                  "not a plain path",
		"/\x1b[2J :80":                     `"/\x1b[2J" is not a plain path`,
		"/ :80 strip_prefix=maybe":         "true or false",
		strings.Repeat("/a", 600) + " :80": "at most 1024 bytes",
		strings.Repeat("#", 65<<10):        "larger than 64 KiB",
		many.String():                      "listeners:257: there can be at most 256 routes",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestRedirectsKeepThePrefix(t *testing.T) {
	for _, c := range []struct{ asked, location, want string }{
		{"/", "/login?a=%2F#b", "/app/login?a=%2F#b"},
		{"/", "/a%2Fb", "/app/a%2Fb"},
		{"/", "login", "login"},
		{"/", "/app/login", "/app/login"},
		{"/app", "/app/", "/app/app/"},
		{"/", "http://gateway:1/login", "http://gateway:1/app/login"},
		{"/", "http://localhost:8080", "http://gateway:1/app/"},
		{"/", "http://localhost:9090/x", "http://localhost:9090/x"},
		{"/", "//example.com/login", "//example.com/login"},
	} {
		response := &http.Response{Header: http.Header{"Location": {c.location}}, Request: httptest.NewRequest(http.MethodGet, "http://gateway:1"+c.asked, nil)}
		restorePrefix(response, Route{Prefix: "/app", Port: 8080})
		if got := response.Header.Get("Location"); got != c.want {
			t.Errorf("%s from %s became %s, want %s", c.location, c.asked, got, c.want)
		}
	}
}

func FuzzRoutes(f *testing.F) {
	f.Add(sample, "/%61pi/a%2Fb")
	f.Add("/é :80", "/%C3%A9%2Fx")
	f.Fuzz(func(t *testing.T, text, target string) {
		table, _ := Parse(text)
		u, err := url.ParseRequestURI(target)
		if err != nil {
			return
		}
		if route, found := table.find(u.Path); found {
			whole := u.Path
			stripPrefix(u, route.Prefix)
			if sent, _ := url.PathUnescape(u.EscapedPath()); route.Prefix+sent != whole && route.Prefix != whole {
				t.Errorf("%q under %q is sent as %q", whole, route.Prefix, sent)
			}
		}
	})
}
