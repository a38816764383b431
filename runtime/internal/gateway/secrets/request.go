package secrets

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"github.com/gondolin/gondolin/runtime/policy"
)

// Held names the secrets whose placeholders a request's headers or query hold.
func (v *Vault) Held(request *http.Request) (names []string) {
	for name, placeholder := range v.Placeholders() {
		if inHeader(request.Header, placeholder) || strings.Contains(request.URL.RawQuery, placeholder) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func inHeader(header http.Header, placeholder string) bool {
	for _, values := range header {
		for _, value := range values {
			if _, credentials, _ := basicCredentials(value); strings.Contains(value, placeholder) || strings.Contains(credentials, placeholder) {
				return true
			}
		}
	}
	return false
}

func basicCredentials(value string) (encoded, decoded string, ok bool) {
	scheme, encoded, _ := strings.Cut(value, " ")
	if !strings.EqualFold(scheme, "Basic") {
		return "", "", false
	}
	encoded = strings.TrimSpace(encoded)
	raw, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
	return encoded, string(raw), err == nil
}

// Reveal puts the secrets' values into a request, which the policy must have
// allowed for each of them. It returns the names of those that it put in, and a
// masker for all that the host has been given and all that include selects.
func (v *Vault) Reveal(request *http.Request, secrets []policy.Secret, include func(string) bool) (used []string, _ *Masker, _ error) {
	host := request.URL.Hostname()
	if len(secrets) == 0 {
		return nil, v.masker(host, include, nil, nil), nil
	}
	placeholders := v.Placeholders()
	var values, credentials []swap
	var headerPairs, queryPairs []string
	for _, secret := range secrets {
		placeholder := placeholders[secret.Name]
		inQuery := secret.InQuery && strings.Contains(request.URL.RawQuery, placeholder)
		if !inQuery && !inHeader(request.Header, placeholder) {
			continue
		}
		value, err := valueOf(request.Context(), secret)
		if err != nil {
			return nil, nil, err
		}
		used, values = append(used, secret.Name), append(values, swap{value, placeholder})
		headerPairs = append(headerPairs, placeholder, value)
		if inQuery {
			queryPairs = append(queryPairs, placeholder, escapeInQuery(value))
		}
	}

	// One pass for all secrets, so that a value is never searched for placeholders.
	replacer := strings.NewReplacer(headerPairs...)
	for _, lines := range request.Header {
		for i, line := range lines {
			encoded, decoded, isBasic := basicCredentials(line)
			if revealed := replacer.Replace(decoded); isBasic && revealed != decoded {
				sent := base64.StdEncoding.EncodeToString([]byte(revealed))
				lines[i], credentials = "Basic "+sent, append(credentials, swap{sent, encoded})
			} else {
				lines[i] = replacer.Replace(line)
			}
		}
	}
	request.URL.RawQuery = strings.NewReplacer(queryPairs...).Replace(request.URL.RawQuery)

	v.mu.Lock()
	for i, name := range used {
		if len(v.sent) < maxDeliveries {
			v.sent[delivery{name, host}] = true
		}
		v.values[name] = remember(v.values[name], values[i])
		for _, s := range credentials {
			v.credentials[name] = remember(v.credentials[name], s)
		}
	}
	v.mu.Unlock()
	return used, v.masker(host, include, values, credentials), nil
}
