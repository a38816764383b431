// Package audit describes the decisions that a host takes on a guest's behalf,
// and writes them as JSON lines.
package audit

import (
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"
)

// formatVersion is the "version" of each line.
const formatVersion = 1

// Kind says what the guest asked for.
type Kind string

// The kinds of record.
const (
	HTTP Kind = "http"
	TLS  Kind = "tls"
	SSH  Kind = "ssh"
	TCP  Kind = "tcp"
	UDP  Kind = "udp"
	ICMP Kind = "icmp"
	IP   Kind = "ip"
	DNS  Kind = "dns"
	File Kind = "file"
)

// Verdict says what the host decided.
type Verdict string

// The verdicts.
const (
	Allow Verdict = "allow"
	Deny  Verdict = "deny"
	// Report marks what a rule would have refused, had it been enforced.
	Report Verdict = "report"
)

// Record is one decision. It never holds a secret's value, a query or a header.
// Host, Method, Path, User and Command are the guest's words: quote them before
// they reach a terminal.
type Record struct {
	Time    time.Time `json:"time"`
	Kind    Kind      `json:"kind"`
	Verdict Verdict   `json:"verdict"`

	// Method is an HTTP method, a DNS query's type, an operation on a file, or
	// what SSH was asked for.
	Method string `json:"method,omitempty"`
	Scheme string `json:"scheme,omitempty"`
	Host   string `json:"host,omitempty"`
	Port   uint16 `json:"port,omitempty"`
	// Path is a URL's path, or a file's path in the guest.
	Path string `json:"path,omitempty"`
	// User and Command are who was to be logged in over SSH, and what was to run.
	User    string `json:"user,omitempty"`
	Command string `json:"command,omitempty"`
	// Address is what was dialled for Host.
	Address string `json:"address,omitempty"`
	// Programs are the connecting program and its ancestors, where a rule asked.
	Programs []string `json:"programs,omitempty"`
	// Secrets names the secrets that were put into the request.
	Secrets []string `json:"secrets,omitempty"`

	Rule   string `json:"rule,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Remedy says how to allow what was refused.
	Remedy string `json:"remedy,omitempty"`

	// Status is the upstream's HTTP status.
	Status int `json:"status,omitempty"`
	// Error says why something that was allowed failed.
	Error string `json:"error,omitempty"`
}

// Sink receives records. It is called from many goroutines, and the guest waits
// for it.
type Sink func(Record)

// Send stamps the record with the time and passes it on. A nil Sink drops it.
func (s Sink) Send(record Record) {
	if s == nil {
		return
	}
	if record.Time.IsZero() {
		record.Time = time.Now().UTC()
	}
	s(record)
}

// Writer writes records as JSON lines. Each line is one write, so several
// processes can append to one file.
type Writer struct {
	mu      sync.Mutex
	encoder *json.Encoder
	err     error
}

// NewWriter returns a Writer that writes to w.
func NewWriter(w io.Writer) *Writer {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return &Writer{encoder: encoder}
}

// Record writes one line. It is a [Sink].
func (w *Writer) Record(record Record) {
	w.mu.Lock()
	defer w.mu.Unlock()
	err := w.encoder.Encode(struct {
		Version int `json:"version"`
		Record
	}{formatVersion, record})
	if err != nil && w.err == nil {
		w.err = fmt.Errorf("writing the audit log: %w", err)
	}
}

// Err returns the first failure to write.
func (w *Writer) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}
