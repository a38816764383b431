package wire

const (
	// MakeUser adds USER[:GROUP] to the guest's accounts where it is missing, and
	// says whether it did.
	MakeUser Method[string, bool] = "user.make"
	// Confine restricts later commands of any user but root, and says whether the
	// kernel can enforce the lists of paths. Nil lifts the restriction.
	Confine Method[*Confinement, bool] = "confine"
)

// Confinement is the request of [Confine]. Where Paths is false, the lists do not count.
type Confinement struct {
	Paths     bool     `cbor:"paths,omitempty"`
	ReadOnly  []string `cbor:"readOnly,omitempty"`
	ReadWrite []string `cbor:"readWrite,omitempty"`
}

// FileCommand returns the command line that reads, writes or lists a path with a
// command's own rights, in any image.
func FileCommand(verb FileVerb, path string) []string {
	return []string{"/run/gondolin/agent", "file", string(verb), path}
}

// FileVerb says what a [FileCommand] does.
type FileVerb string

// The verbs. FileWrite takes its standard input and makes missing directories.
const (
	FileRead  FileVerb = "read"
	FileWrite FileVerb = "write"
	FileList  FileVerb = "list"
)
