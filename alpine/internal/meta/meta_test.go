package meta

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const sampleRecord = `C:Q1oLisfZGMCPUKyVfkRHKxsHWJ/Fg=
P:tool
V:1.2-r3
A:x86_64
S:1543
I:8192
T:A tool: small
U:https://example.com
L:MIT
o:tools
m:Example <maintainer@example.com>
t:1699383189
c:d1b6f274
k:100
D:lib>=1.2 !other so:libc.so.1 near~2
p:/bin/sh cmd:sh=1.2-r3
i:base docs
r:old<1
q:7
s:testing
`

func TestRecordRoundTrip(t *testing.T) {
	packages, err := ParseIndex(sampleRecord + "x:a newer apk's field\n\n\n" + sampleRecord)
	if err != nil || len(packages) != 2 {
		t.Fatalf("got %v, %v", packages, err)
	}
	if diff := cmp.Diff(sampleRecord, packages[0].Record()); diff != "" {
		t.Error(diff)
	}
}

func TestBadRecords(t *testing.T) {
	for record, want := range map[string]string{
		"P:a":              "no version",
		"P:../a\nV:1":      "not a valid package name",
		"P:a\nV:1?x":       "not a valid package name",
		"P:a\nV:1\nS:-1":   "not a number",
		"P:a\nV:1\n<html>": "not a field",
	} {
		if _, err := ParseIndex(record); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v; want %q", record, err, want)
		}
	}
}

func TestBadDependencies(t *testing.T) {
	for _, text := range []string{"", "!", "=1", "a=", "a=x", "a@", "@tag", "a b", "a><", "a>= 1"} {
		if dep, err := ParseDependency(text); err == nil {
			t.Errorf("%q gives %+v", text, dep)
		}
	}
}

func FuzzParseDependency(f *testing.F) {
	for _, seed := range []string{"a", "!a@edge>=1.2-r0", "so:libz.so.1~1", "a><Q1oLisfZGMCPUKyVfkRHKxsHWJ/Fg="} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		dep, err := ParseDependency(text)
		if err != nil {
			return
		}
		if again, err := ParseDependency(dep.String()); err != nil || again != dep {
			t.Errorf("%q is written as %q, which gives %+v, %v", text, dep, again, err)
		}
	})
}

func FuzzParseInfo(f *testing.F) {
	f.Add("# comment\npkgname = a\npkgver = 1\ndepend = b>1\ndepend = !c\ntriggers = /bin /usr/*\nsize = 12\n")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := ParseInfo(text)
		if err != nil {
			return
		}
		// No description may forge a second record in the database.
		if listed, err := ParseIndex(p.Record()); err != nil || len(listed) != 1 || listed[0].String() != p.String() {
			t.Errorf("%q is recorded as %q: %v", text, p.Record(), err)
		}
	})
}
