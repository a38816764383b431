package policy_test

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/gondolin/gondolin/runtime/policy"
)

type patterns = []policy.RequestPattern

var apiHost = []string{"api.test:443"}

// ask takes a request as METHOD TARGET.
func ask(decider *policy.Decider, line string, programs ...string) policy.Decision {
	method, target, _ := strings.Cut(line, " ")
	path, query, _ := strings.Cut(target, "?")
	return decider.Request(policy.Request{Host: "api.test", Port: 443, Method: method, Path: path, Query: query, Programs: programs})
}

func TestRequestPatterns(t *testing.T) {
	for name, c := range map[string]struct {
		rule             policy.Rule
		allowed, refused string
	}{
		"methods": {
			policy.Rule{Allow: patterns{{Methods: []string{"get", "HEAD"}}}},
			"GET /a%2fb/../c, HEAD /", "POST /, get /",
		},
		"allowing globs": {
			policy.Rule{Allow: patterns{{Path: "/users/*/keys"}, {Path: "/repos/**"}, {Path: "/a/**/z"}, {Path: "/caf%C3%A9"}}},
			"GET /users/a/keys, GET /repos, GET /repos/a/b, GET /a/z, GET /a/b/c/z, GET /caf%c3%a9, GET /repos/50%25",
			"GET /users/a/b/keys, GET /repository, GET /Repos/a, GET /repos/a%2fb, GET /repos/%zz, GET /repos/%c0%ae, OPTIONS *",
		},
		"encoded slashes": {
			policy.Rule{AllowEncodedSlash: true, Allow: patterns{{Path: "/*"}}, Deny: patterns{{Path: "/@private/*"}}},
			"GET /@scope%2fname", "GET /@scope/name, GET /@private%2Fname, GET /a%2f..%2fb, GET /a%252fb",
		},
		"denying globs": {
			policy.Rule{Deny: patterns{{Methods: []string{"POST"}, Path: "/admin/*"}, {Path: "/secret"}, {Path: "/v1:drop"}}},
			"GET /admin/a, POST /administer, GET /secrets",
			"POST /admin/a/b, post /ADMIN/a, POST //admin//a, POST /admin;x=1/a, POST /x/../%61dmin/a, GET /secret/, GET /secret/., GET /v1%3Adrop",
		},
		"allowing queries": {
			policy.Rule{Allow: patterns{{Query: map[string][]string{"tag": {"v1-*", "stable"}}}}},
			"GET /?tag=v1-a/b, GET /?x=1&t%61g=stable&tag=v1-", "GET /, GET /?tag=v2, GET /?tag=stable&tag=v2, GET /?tag=v1-;tag=v2, GET /?x=#&tag=stable, GET /#?tag=stable",
		},
		"denying queries": {
			policy.Rule{Deny: patterns{{Query: map[string][]string{"service": {"git-receive-pack"}}}}},
			"GET /, GET /?service=git-upload-pack", "GET /?service=a&service=git%2Dreceive-pack, GET /?x;service=git-receive-pack",
		},
	} {
		c.rule.Name, c.rule.Hosts = name, apiHost
		decider := compile(t, policy.Network{Rules: []policy.Rule{c.rule}})
		for want, lines := range map[bool]string{true: c.allowed, false: c.refused} {
			for line := range strings.SplitSeq(lines, ", ") {
				if got := ask(decider, line); got.Allowed != want || got.Rule != name {
					t.Errorf("%s: %s: got %+v", name, line, got)
				}
			}
		}
	}
}

func TestPathIsNormalisedOnlyWhereARuleReadsIt(t *testing.T) {
	for want, rule := range map[string]policy.Rule{
		"/a/./%7e%2f//b|/..": {Allow: patterns{{Methods: []string{"GET"}, Path: "/**"}}},
		"/a/~%2F/":           {Allow: patterns{{Path: "/a/**"}}, AllowEncodedSlash: true},
	} {
		rule.Hosts = apiHost
		if got := ask(compile(t, policy.Network{Rules: []policy.Rule{rule}}), "GET /a/./%7e%2f//b|/.."); got.Path != want {
			t.Errorf("got %+v, want the path %s", got, want)
		}
	}
}

func TestRulesTogether(t *testing.T) {
	decider := compile(t, policy.Network{
		Allow: []string{"*"}, AllowInternal: []string{"api.test"},
		Rules: []policy.Rule{
			{Name: "read", Hosts: apiHost, Allow: patterns{{Methods: []string{"GET"}}}, Deny: patterns{{Path: "/admin/**"}}},
			{Name: "git", Hosts: apiHost, Programs: []string{"/usr/*/git", "/opt/**"}},
			{Name: "trial", Hosts: apiHost, Programs: []string{"/bin/new"}, AuditOnly: true, Allow: patterns{{Methods: []string{"HEAD"}}}},
		},
	})
	for _, c := range []struct {
		line, program, rule string
		allowed, reported   bool
	}{
		{"GET /a", "/bin/sh", "read", true, false},
		{"POST /a", "/bin/sh", "read", false, true},
		{"POST /a", "/usr/a/b/git", "read", false, true},
		{"POST /a", "/usr/bin/git", "git", true, false},
		{"POST /a", "/opt/a/b", "git", true, false},
		{"GET /admin", "/usr/bin/git", "read", false, true},
		{"GET /%252e/admin", "/usr/bin/git", "read", false, true},
		{"POST /a", "/bin/new", "trial", true, true},
		{"GET /a", "/bin/new", "read", true, false},
		{"GET /admin", "/bin/new", "read", false, true},
	} {
		if got := ask(decider, c.line, "/usr/libexec/helper", c.program); got.Rule != c.rule || got.Allowed != c.allowed || (got.Reason != "") != c.reported {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
	if got := decider.Request(policy.Request{Host: "api.test", Port: 80, Method: "GET", Path: "/"}); got.Allowed {
		t.Errorf("a port that no rule declares: %+v", got)
	}
	if !decider.NeedsPrograms("api.test") || decider.NeedsPrograms("other.test") {
		t.Error("programs are asked for on the wrong hosts")
	}
}

func TestShallowWildcards(t *testing.T) {
	decider := compile(t, policy.Network{Rules: []policy.Rule{{Hosts: []string{"*.a.test", "**.b.test"}, ShallowWildcards: true}}})
	for host, want := range map[string]bool{"x.a.test": true, "x.y.a.test": false, "x.y.b.test": true} {
		if decider.Request(policy.Request{Host: host, Port: 1}).Allowed != want {
			t.Errorf("%s: want %v", host, want)
		}
	}
}

// However a server reads a path that is let through, it stays where it is allowed.
func FuzzPath(f *testing.F) {
	for _, seed := range []string{"/public/a", "/public/%2e%2e/x", "/x/../public/a%2fb", "/public/..;/x", "/public/%25%32%65", `/public/\..`} {
		f.Add(seed)
	}
	decider := compile(f, policy.Network{Rules: []policy.Rule{{Hosts: apiHost, AllowEncodedSlash: true, Allow: patterns{{Path: "/public/**"}}}}})
	f.Fuzz(func(t *testing.T, target string) {
		decision := ask(decider, "GET "+target)
		if !decision.Allowed {
			return
		}
		if again := ask(decider, "GET "+decision.Path); again.Path != decision.Path {
			t.Fatalf("%q is sent as %q, and that as %q", target, decision.Path, again.Path)
		}
		reading := decision.Path
		for range 3 {
			if !strings.HasPrefix(path.Clean(strings.ReplaceAll(reading, `\`, "/"))+"/", "/public/") {
				t.Fatalf("%q is sent as %q, which can be read as %q", target, decision.Path, reading)
			}
			if decoded, err := url.PathUnescape(reading); err == nil {
				reading = decoded
			}
		}
	})
}
