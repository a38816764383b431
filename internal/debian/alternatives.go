package debian

import (
	"path"
	"regexp"
	"strconv"
	"strings"
)

// An alternative is one package's offer to stand behind a generic name.
type alternative struct {
	priority int
	// links holds the main link, and then those that follow it.
	links []alternativeLink
}

type alternativeLink struct{ link, name, target string }

var installCall = regexp.MustCompile(`update-alternatives\s+(?:--quiet\s+|--force\s+)*--install\s+([^;&|\n]*)`)

// findAlternatives picks the calls of update-alternatives out of a postinst
// script without running it. Arguments that the shell would compute are left out.
func findAlternatives(script string) (found []alternative) {
	script = strings.NewReplacer("\\\n", " ", `"`, "", "'", "").Replace(script)
	for _, call := range installCall.FindAllStringSubmatch(script, -1) {
		words := strings.Fields(call[1])
		if len(words) < 4 {
			continue
		}
		priority, err := strconv.Atoi(words[3])
		main, literal := literalLink(words)
		if err != nil || !literal {
			continue
		}
		offer := alternative{priority, []alternativeLink{main}}
		for words = words[4:]; len(words) >= 4 && words[0] == "--slave"; words = words[4:] {
			if follower, literal := literalLink(words[1:]); literal {
				offer.links = append(offer.links, follower)
			}
		}
		found = append(found, offer)
	}
	return found
}

func literalLink(words []string) (alternativeLink, bool) {
	l := alternativeLink{words[0], words[1], words[2]}
	return l, path.IsAbs(l.link) && path.IsAbs(l.target) && !strings.Contains(l.name, "/") &&
		!strings.ContainsAny(l.link+l.name+l.target, "$`*")
}
