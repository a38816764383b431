package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gondolin/gondolin/internal/shellword"
	"github.com/gondolin/gondolin/runtime/vm"
)

// wayInFlags open ports of the host that lead into the guest.
type wayInFlags struct {
	flags              *pflag.FlagSet
	listen             string
	publish            []string
	ssh                bool
	sshUser, sshListen string
	sshPort            uint16
}

func init() {
	registerFlags(stageLast, func() flagGroup { return &wayInFlags{} })
	notForked = append(notForked, "listen", "publish", "ssh", "ssh-user", "ssh-port", "ssh-listen")
	optionalValues["listen"] = func(word string) bool {
		return strings.Contains(word, ":") || strings.Trim(word, "0123456789.") == "" || word == "localhost"
	}
}

func (*wayInFlags) section() string { return sectionWaysIn }

func (f *wayInFlags) define(flags *pflag.FlagSet) {
	f.flags = flags
	flags.StringVar(&f.listen, "listen", "", "start an HTTP gateway at `HOST:PORT` to the routes in the guest's /etc/gondolin/listeners")
	flags.Lookup("listen").NoOptDefVal = "127.0.0.1:0"
	flags.StringArrayVar(&f.publish, "publish", nil, "forward a TCP port to the guest, as `[HOST:]PORT:GUESTPORT`; port 0 takes a free one")
	flags.BoolVar(&f.ssh, "ssh", false, "let ssh, scp and sftp in, and print the command")
	flags.StringVar(&f.sshUser, "ssh-user", "", "the `USER` whom --ssh admits (default: the sandbox's)")
	flags.Uint16Var(&f.sshPort, "ssh-port", 0, "the host's `PORT` for --ssh (default: a free one)")
	flags.StringVar(&f.sshListen, "ssh-listen", "", "the `HOST` address for --ssh (default 127.0.0.1)")
}

func (f *wayInFlags) configure(_ context.Context, app *app, l *launch) error {
	// open adds a way in. Its start returns what to tell the user.
	open := func(flag string, start func(context.Context, *vm.Sandbox) (*vm.Listener, string, error)) {
		l.onStart = append(l.onStart, func(ctx context.Context, sandbox *vm.Sandbox) error {
			listener, notice, err := start(ctx, sandbox)
			if err != nil {
				return fmt.Errorf("--%s: %w", flag, err)
			}
			if !listener.Addr().Addr().IsLoopback() {
				app.log.Warn(fmt.Sprintf("--%s listens on %s, so other machines can reach it", flag, listener.Addr()))
			}
			if _, err := fmt.Fprintln(app.stderr, notice); err != nil {
				return err
			}
			return app.noteInLog(ctx, sandbox.ID(), notice)
		})
	}
	if f.flags.Changed("listen") {
		address, ok := hostAddress(f.listen)
		if !ok {
			return usageErrorf("--listen %q: give HOST:PORT, PORT or HOST, as in 127.0.0.1:3000", f.listen)
		}
		open("listen", func(ctx context.Context, sandbox *vm.Sandbox) (*vm.Listener, string, error) {
			in, err := sandbox.ListenHTTP(ctx, vm.IngressConfig{Address: address, DisableWebSockets: l.config.Network.DisableWebSockets, Logger: app.log})
			if err != nil {
				return nil, "", err
			}
			return in.Listener, "ingress: " + in.URL(), nil
		})
	}
	for _, text := range f.publish {
		address, port, err := parsePublish(text)
		if err != nil {
			return err
		}
		open("publish", func(ctx context.Context, sandbox *vm.Sandbox) (*vm.Listener, string, error) {
			listener, err := sandbox.Publish(ctx, address, port)
			if err != nil {
				return nil, "", err
			}
			return listener, fmt.Sprintf("published: %s -> %d", listener.Addr(), port), nil
		})
	}
	implied := f.sshUser != "" || f.sshListen != "" || f.flags.Changed("ssh-port")
	if f.ssh || implied && !f.flags.Changed("ssh") {
		address, ok := hostAddress(net.JoinHostPort(strings.Trim(f.sshListen, "[]"), strconv.Itoa(int(f.sshPort))))
		if !ok {
			return usageErrorf("--ssh-listen %q: give an address such as 127.0.0.1, and the port with --ssh-port", f.sshListen)
		}
		open("ssh", func(ctx context.Context, sandbox *vm.Sandbox) (*vm.Listener, string, error) {
			server, err := sandbox.ListenSSH(ctx, vm.SSHConfig{Address: address, User: f.sshUser})
			if err != nil {
				return nil, "", err
			}
			return server.Listener, shellword.Join(server.Command()...) + "\n" +
				"to copy files: " + shellword.Join("scp", "-F", server.ConfigFile(), "FILE", "gondolin:"), nil
		})
	}
	return nil
}

var digits = regexp.MustCompile(`^\d+$`)

// hostAddress reads HOST:PORT, or either half, and returns both.
func hostAddress(text string) (address string, ok bool) {
	host, port, err := net.SplitHostPort(text)
	if text == "" || digits.MatchString(text) {
		host, port = "", text
	} else if err != nil {
		host, port = strings.Trim(text, "[]"), "0"
	}
	_, err = strconv.ParseUint(port, 10, 16)
	isName := !strings.ContainsAny(host, ":/ ") && strings.Trim(host, "0123456789.") != ""
	host = cmp.Or(host, "127.0.0.1")
	return net.JoinHostPort(host, port), err == nil && (isName || net.ParseIP(host) != nil)
}

func parsePublish(text string) (address string, guestPort uint16, err error) {
	if cut := strings.LastIndex(text, ":"); cut > 0 {
		address, ok := hostAddress(text[:cut])
		port, err := strconv.ParseUint(strings.TrimSuffix(text[cut+1:], "/tcp"), 10, 16)
		hasPort := digits.MatchString(text[strings.LastIndex(text[:cut], ":")+1 : cut])
		if ok && hasPort && err == nil && port != 0 {
			return address, uint16(port), nil
		}
	}
	return "", 0, usageErrorf("--publish %q: give [HOST:]PORT:GUESTPORT for TCP, as in 8080:80", text)
}
