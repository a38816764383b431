package wire

// Mount makes the guest's mounts those of the request, served on [FilesPort]. A
// guest that was resumed from memory keeps those that it already has at the same
// paths, so its processes carry on in them. After the reply the stream stays
// open for as long as the guest's file server lives.
const Mount Method[MountRequest, None] = "mount"

// MountRequest is the request of [Mount].
type MountRequest struct {
	// Marker is sent by the guest on the port and then by the host. What comes
	// before it is left over from an earlier host.
	Marker []byte `cbor:"marker"`
	// User appears to own every file.
	User string `cbor:"user,omitempty"`
	// Mounts are sorted by path, and numbered from zero on the port.
	Mounts []MountPoint `cbor:"mounts,omitempty"`
}

// MountPoint is one mount.
type MountPoint struct {
	Path     string `cbor:"path"`
	File     bool   `cbor:"file,omitempty"`
	ReadOnly bool   `cbor:"readOnly,omitempty"`
}
