// Package policyfile reads the one reviewable file that says what a sandbox may
// do: in our own format, NVIDIA OpenShell's, or clankie's. The other two are
// translated into the first.
package policyfile

import (
	"github.com/gondolin/gondolin/internal/bytesize"
	"github.com/gondolin/gondolin/internal/duration"
)

const formatVersion = 1

// File is our own format. Relative paths of the host start at the file's folder.
type File struct {
	Version int               `json:"version,omitempty" doc:"The format's version: 1."`
	Image   string            `json:"image,omitempty" doc:"A tag, ID, registry reference or recipe file; or an output folder, as in ./out."`
	Machine Machine           `json:"machine,omitempty" doc:"The virtual hardware."`
	User    string            `json:"user,omitempty" doc:"USER[:GROUP], made if the image lacks it. Any user but root is confined."`
	Workdir string            `json:"workdir,omitempty" doc:"The working directory in the guest."`
	Env     map[string]string `json:"env,omitempty" doc:"Variables for commands."`
	PassEnv []string          `json:"pass-env,omitempty" doc:"Variables whose values the guest gets from the host. Use secrets for credentials."`
	Limits  Limits            `json:"limits,omitempty" doc:"Limits on each command, with all that it starts."`
	Confine *Confine          `json:"confine,omitempty" doc:"Restrictions inside the guest."`
	Mounts  []Mount           `json:"mounts,omitempty" doc:"The host's folders and files that the guest sees."`
	Network Network           `json:"network,omitempty" doc:"What the guest may reach; by default, nothing."`
	Secrets map[string]Secret `json:"secrets,omitempty" doc:"Credentials that the guest can use but not read, by the name of their variable."`
	SSH     SSH               `json:"ssh,omitempty" doc:"SSH from the guest to other hosts."`
	Inbound Inbound           `json:"inbound,omitempty" doc:"Ways from the host into the guest."`
	Audit   string            `json:"audit,omitempty" doc:"A file that gets a JSON line for each decision."`

	ProtectGit  *bool             `json:"protect-git,omitempty" doc:"Protects git's hooks and settings in the mounts. The default for shell and mcp is true."`
	IdleTimeout duration.Duration `json:"idle-timeout,omitempty" doc:"Stops a sandbox in the background after this long without a client. The default for shell is 15m."`
}

// Machine is the virtual hardware.
type Machine struct {
	Arch     string        `json:"arch,omitempty" doc:"x86_64 or aarch64, where the image offers both."`
	Memory   bytesize.Size `json:"memory,omitempty" doc:"As in 2G; the default is 1G."`
	CPUs     int           `json:"cpus,omitempty" doc:"The default is 2."`
	Accel    string        `json:"accel,omitempty" doc:"auto, kvm, hvf or tcg."`
	RootSize bytesize.Size `json:"rootfs-size,omitempty" doc:"Grows the root file system."`
	RootMode string        `json:"rootfs-mode,omitempty" doc:"cow, memory or readonly."`
}

// Limits bound each command.
type Limits struct {
	Timeout   duration.Duration `json:"timeout,omitempty" doc:"Wall time, as in 30s."`
	CPUTime   duration.Duration `json:"cpu-time,omitempty" doc:"Processor time."`
	Processes int               `json:"pids,omitempty" doc:"Processes and threads."`
	Memory    bytesize.Size     `json:"memory,omitempty" doc:"As in 512M."`
	Output    bytesize.Size     `json:"max-output,omitempty" doc:"Standard output and error together."`
}

// Confine restricts commands inside the guest.
type Confine struct {
	Enabled    *bool    `json:"enabled,omitempty" short:"true" doc:"false lets a user other than root use setuid programs such as sudo."`
	ReadOnly   []string `json:"read-only,omitempty" doc:"Guest paths. With either list, all else is closed but the mounts."`
	ReadWrite  []string `json:"read-write,omitempty" doc:"Guest paths."`
	Workdir    bool     `json:"workdir,omitempty" doc:"Also lets commands write the working directory."`
	BestEffort bool     `json:"best-effort,omitempty" doc:"Starts with a warning on a kernel without Landlock."`
}

// Mount is a share.
type Mount struct {
	Host    string        `json:"host,omitempty" doc:"A folder or a file; leave it out for mode memory."`
	Guest   string        `json:"guest" doc:"An absolute path."`
	Mode    string        `json:"mode,omitempty" doc:"rw (the default), ro, cow or memory."`
	Size    bytesize.Size `json:"size,omitempty" doc:"For mode memory; the default is 1G."`
	Hide    []string      `json:"hide,omitempty" doc:"Globs of what is absent."`
	Shadow  []string      `json:"shadow,omitempty" doc:"Globs of what the guest has its own of."`
	Protect []string      `json:"protect,omitempty" doc:"Globs of what can be read but not changed."`
}

// Network says what the guest may reach.
type Network struct {
	Enabled       *bool             `json:"enabled,omitempty" short:"true" doc:"false leaves the guest without a link."`
	Allow         []string          `json:"allow,omitempty" doc:"Host patterns, as in *.npmjs.org:443; \"*\" is every public host."`
	Block         []string          `json:"block,omitempty" doc:"Hosts and address ranges that are refused, whatever allows them."`
	AllowInternal []string          `json:"allow-internal,omitempty" doc:"Hosts that may have loopback or private addresses."`
	Rules         []Rule            `json:"rules,omitempty" doc:"Hosts that only some requests or programs may reach."`
	TCP           map[string]string `json:"tcp,omitempty" doc:"GUEST_HOST[:PORT] to HOST:PORT, carried without being looked at."`
	WebSockets    *bool             `json:"websockets,omitempty" doc:"false refuses WebSockets."`
	Hosts         map[string]string `json:"hosts,omitempty" doc:"Addresses for names, on the host. They allow nothing."`
	DNS           string            `json:"dns,omitempty" doc:"synthetic (the default), trusted or open."`
	DNSServers    []string          `json:"dns-servers,omitempty" doc:"For dns: trusted."`
	UpstreamCA    []string          `json:"upstream-ca,omitempty" doc:"Files of certificates that the host trusts for servers."`
}

// Rule allows some requests to some hosts.
type Rule struct {
	Name              string    `json:"name,omitempty" doc:"Shown in refusals."`
	Hosts             []string  `json:"hosts" doc:"Host patterns."`
	Programs          []string  `json:"programs,omitempty" doc:"Globs over the real path of the connecting program or an ancestor."`
	Allow             []Request `json:"allow,omitempty" doc:"The requests that pass; without this key, all do."`
	Deny              []Request `json:"deny,omitempty" doc:"Requests that are refused, whatever allows them."`
	AuditOnly         bool      `json:"audit-only,omitempty" doc:"Lets through, and reports, what allow and deny would refuse."`
	AllowEncodedSlash bool      `json:"allow-encoded-slash,omitempty" doc:"Admits %2F in paths."`
	AllowPrivate      bool      `json:"allow-private,omitempty" doc:"Lets the hosts have private addresses, though not loopback ones."`
	Addresses         []string  `json:"addresses,omitempty" doc:"The only addresses or ranges that the hosts may have."`

	shallowWildcards bool
}

// Request matches HTTP requests.
type Request struct {
	Methods []string            `json:"methods,omitempty" doc:"As in GET; without this key, any."`
	Path    string              `json:"path,omitempty" doc:"A glob: ** crosses slashes, and in deny so does *."`
	Query   map[string][]string `json:"query,omitempty" doc:"Parameters that must be there, with globs for their values."`
}

// Secret refers to a value that stays on the host.
type Secret struct {
	Hosts       []string `json:"hosts" doc:"The hosts that may receive it. They must be allowed too."`
	Env         string   `json:"env,omitempty" doc:"The host's variable that holds it; by default, the secret's name."`
	File        string   `json:"file,omitempty" doc:"A file that holds it, read at each use."`
	Command     string   `json:"command,omitempty" doc:"A shell command on the host that prints it, run again after five minutes."`
	Placeholder string   `json:"placeholder,omitempty" doc:"The placeholder's shape: ? is a random letter or digit, # a hexadecimal digit."`
	InQuery     bool     `json:"in-query,omitempty" doc:"Also puts it into a URL's query."`
	PlainHTTP   bool     `json:"plain-http,omitempty" doc:"Also sends it without TLS."`

	// value comes only from clankie's format.
	value string
}

// SSH says where the guest's ssh and git may go.
type SSH struct {
	Allow        []string          `json:"allow,omitempty" doc:"HOST[:PORT] on which any command may run."`
	Repositories []string          `json:"repositories,omitempty" doc:"HOST[:PORT]/PATH[:push] that git may use."`
	Keys         map[string]string `json:"keys,omitempty" doc:"[USER@]HOST[:PORT] to KEY_FILE[,passphrase-env=VAR]."`
	Agent        bool              `json:"agent,omitempty" doc:"Uses the host's SSH agent."`
	KnownHosts   []string          `json:"known-hosts,omitempty" doc:"In place of the host's own known_hosts files."`
}

// Inbound lists the ways into the guest.
type Inbound struct {
	Listen  string   `json:"listen,omitempty" doc:"HOST:PORT of the HTTP gateway."`
	Publish []string `json:"publish,omitempty" doc:"[HOST:]PORT:GUESTPORT."`
	SSH     bool     `json:"ssh,omitempty" doc:"Lets ssh in."`
}

func isOff(enabled *bool) bool { return enabled != nil && !*enabled }
