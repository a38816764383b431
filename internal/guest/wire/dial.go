package wire

// Connect opens a TCP connection to a port of the guest's loopback interface,
// and carries it on the data lane. A reset ends the stream without the lane's end.
const Connect Method[uint16, None] = "connect"

// The file in which a guest lists its ingress routes.
const (
	ListenersPath = "/etc/gondolin/listeners"
	// MaxListeners is the most of it, in bytes, that a host takes.
	MaxListeners = 64 << 10
)

const (
	// ReadListeners returns the file at [ListenersPath].
	ReadListeners Method[None, Listeners] = "listeners.read"
	// WatchListeners makes that file where it is missing, for the default user.
	// It replies with the file, and again whenever that has been written.
	WatchListeners Method[None, Listeners] = "listeners.watch"
)

// Listeners is the state of the file at [ListenersPath]. A missing file is empty.
type Listeners struct {
	// Text is cut one byte after [MaxListeners].
	Text       string `cbor:"text,omitempty"`
	Unreadable *Error `cbor:"unreadable,omitempty"`
}
