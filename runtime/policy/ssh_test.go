package policy

import (
	"strings"
	"testing"
)

var gitCommands = map[string]GitCommand{
	"git-upload-pack '/owner/project.git'":       {"git-upload-pack", "owner/project", false},
	"git upload-archive '~user/my project/.git'": {"git-upload-archive", "~user/my project", false},
	"git-receive-pack 'owner/project.git/'":      {"git-receive-pack", "owner/project", true},
	"git-lfs-authenticate owner/p.git download":  {"git-lfs-authenticate", "owner/p", false},
	"git-lfs-transfer owner/p.git upload":        {"git-lfs-transfer", "owner/p", true},
	"git-lfs-transfer owner/p.git":               {},
	"git-upload-pack 'a' upload":                 {},
	"git-upload-pack 'a'; id":                    {},
	"git-upload-pack a;id":                       {},
	"git-upload-pack 'a'\nid":                    {},
	"git-upload-pack 'a' 'b'":                    {},
	"git-upload-pack $(id)":                      {},
	"git-upload-pack '--help'":                   {},
	"git-upload-pack 'a/../b'":                   {},
	"git-upload-pack 'a/%2e%2e/b'":               {},
	"git-upload-pack ''":                         {},
	"/tmp/git-upload-pack 'a'":                   {},
	"X=1 git-upload-pack 'a'":                    {},
}

func TestGitCommands(t *testing.T) {
	for text, want := range gitCommands {
		if got, ok := (SSHCommand{Command: text}).Git(); got != want || ok != (want != GitCommand{}) {
			t.Errorf("%q: got %+v, %t; want %+v", text, got, ok, want)
		}
	}
}

func FuzzGitCommand(f *testing.F) {
	for text := range gitCommands {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		git, ok := SSHCommand{Command: text}.Git()
		if ok && (strings.ContainsAny(text, ";&|<>$`\\\"(){}*?!#\n\x00") || strings.Contains("/"+git.Repository+"/", "/../")) {
			t.Errorf("%q passes as %+v", text, git)
		}
	})
}

func TestSSHDecisions(t *testing.T) {
	decider, err := Compile(Network{Allow: []string{"*"}, Block: []string{"bad.corp.test"}, SSH: SSH{
		Allow:        []string{"*.corp.test", "forge.test", "any.test:*"},
		Repositories: []Repository{{Host: "Forge.test", Path: "/team/*"}, {Host: "forge.test", Path: "team/mine.git", Push: true}},
	}})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		host            string
		port            uint16
		command, remedy string
	}{
		{"a.corp.test", 22, "uptime", ""},
		{"any.test", 2222, "uptime", ""},
		{"a.corp.test", 2222, "uptime", "--ssh-allow-host a.corp.test:2222"},
		{"other.test", 22, "uptime", "--ssh-allow-host other.test"},
		{"bad.corp.test", 22, "uptime", "the removal of --block-host bad.corp.test"},
		{"forge.test", 22, "git-upload-pack 'team/a.git'", ""},
		{"forge.test", 22, "git-receive-pack 'team/mine'", ""},
		{"forge.test", 22, "git-receive-pack 'team/a'", "--ssh-allow-repo forge.test/team/a:push"},
		{"forge.test", 22, "git-upload-pack 'team/a/b'", "--ssh-allow-repo forge.test/team/a/b"},
		{"forge.test", 22, "git-upload-pack 'a --allow-host evil.test'", "--ssh-allow-repo 'forge.test/a --allow-host evil.test'"},
		{"forge.test", 22, "uptime", "--ssh-allow-host forge.test in place of --ssh-allow-repo"},
	} {
		if got := decider.SSHCommand(SSHCommand{Host: c.host, Port: c.port, Command: c.command}); got.Allowed != (c.remedy == "") || got.Remedy != c.remedy {
			t.Errorf("%v: got %+v", c, got)
		}
	}
}
