package suggest

import "testing"

func TestHint(t *testing.T) {
	names := []string{"python3", "python3-dev", "from", "env", "allowed_ips", "git", "gitg", "workdir"}
	for word, want := range map[string]string{
		"pyhton3":    `; did you mean "python3"?`,
		"form":       `; did you mean "from"?`,
		"ENV":        `; did you mean "env"?`,
		"allowedIps": `; did you mean "allowed_ips"?`,
		"gitx":       `; did you mean "git" or "gitg"?`,
		"kernel":     "",
		"":           "",
	} {
		if got := Hint(word, names); got != want {
			t.Errorf("Hint(%q) = %q, want %q", word, got, want)
		}
	}
}
