package bytesize

import "testing"

func TestParse(t *testing.T) {
	for text, want := range map[string]int64{
		"8G": 8 * GiB, "8 GB": 8 * GiB, "8GiB": 8 * GiB, "8gi": 8 * GiB, " 8\u00a0gb ": 8 * GiB,
		"1.5M": 1536 * KiB, ".5k": 512, "4096": 4096, "010": 10, "12 B": 12, "2T": 2 * TiB, "0": 0,
	} {
		if got, err := Parse(text); err != nil || got != want {
			t.Errorf("Parse(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "G", "-1G", "1,5G", "8 gigs", "1.5", "1e9", "1.2.3M", "8iB", "99999999999T"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %d, want an error", text, got)
		}
	}
}

func TestFormat(t *testing.T) {
	for bytes, want := range map[int64]string{0: "0 B", 812: "812 B", 1536 * KiB: "1.5 MiB", MiB - 1: "1 MiB", 8 * GiB: "8 GiB"} {
		if got := Format(bytes); got != want {
			t.Errorf("Format(%d) = %q, want %q", bytes, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"8G", "1.5 MiB", "4097", "0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		bytes, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(Size(bytes).String()); bytes < 0 || err != nil || again != bytes {
			t.Fatalf("%q is %d, which reads back as %d, %v", text, bytes, again, err)
		}
	})
}
