package policyfile

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gondolin/gondolin/runtime/policy"
)

const (
	commandTimeout  = time.Minute
	commandLifetime = 5 * time.Minute
)

func (s Secret) compiled(name string) policy.Secret {
	return policy.Secret{Name: name, Hosts: s.Hosts, Placeholder: s.Placeholder, InQuery: s.InQuery, PlainHTTP: s.PlainHTTP}
}

// openSecret fetches the value once, so that a missing one fails the start and
// not some later request.
func (p *Policy) openSecret(ctx context.Context, name string, getenv func(string) string) (policy.Secret, error) {
	secret := p.Secrets[name]
	opened := secret.compiled(name)
	var err error
	switch {
	case secret.File != "":
		opened.Source = func(context.Context) (string, error) {
			text, err := os.ReadFile(p.hostPath(secret.File))
			return trimmed(string(text), "the file "+secret.File, err)
		}
	case secret.Command != "":
		opened.Source = (&commandSecret{script: secret.Command, dir: filepath.Dir(p.Path)}).value
	default:
		variable := cmp.Or(secret.Env, name)
		opened.Value, err = trimmed(cmp.Or(secret.value, getenv(variable)), "the host's variable "+variable, nil)
	}
	if opened.Source != nil {
		_, err = opened.Source(ctx)
	}
	if err != nil {
		return opened, p.doc.Fault("secrets."+name, err)
	}
	return opened, nil
}

func trimmed(text, origin string, err error) (string, error) {
	if text = strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF")); text == "" && err == nil {
		err = fmt.Errorf("%s gives no value", origin)
	}
	return text, err
}

// commandSecret runs its command once for many requests.
type commandSecret struct {
	script, dir string

	mu      sync.Mutex
	known   string
	expires time.Time
}

func (c *commandSecret) value(ctx context.Context) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().Before(c.expires) {
		return c.known, nil
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", c.script)
	cmd.Dir, cmd.WaitDelay = c.dir, time.Second
	out, err := cmd.Output()
	if err != nil {
		// Its words are left out, since they may hold the value and reach the guest.
		return "", fmt.Errorf("its command failed (%s); run it by hand to see why", cmd.ProcessState)
	}
	if c.known, err = trimmed(string(out), "its command", nil); err == nil {
		c.expires = time.Now().Add(commandLifetime)
	}
	return c.known, err
}
