package wire

// SetKnownHosts makes the guest's OpenSSH trust these lines of known_hosts, in
// place of those of an earlier call and beside the image's own.
const SetKnownHosts Method[string, None] = "ssh.known-hosts"
