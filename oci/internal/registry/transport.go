package registry

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/distribution/reference"
)

// answerLimit is how long a registry may think about a request that it has whole.
const answerLimit = 2 * time.Minute

func (c Client) newTransport(at endpoint) (*http.Transport, error) {
	standard, _ := http.DefaultTransport.(*http.Transport)
	base := cmp.Or(c.Transport, standard, &http.Transport{}).Clone()
	base.ResponseHeaderTimeout = cmp.Or(base.ResponseHeaderTimeout, answerLimit)
	if base.TLSClientConfig == nil {
		base.TLSClientConfig = &tls.Config{}
	}
	base.TLSClientConfig.InsecureSkipVerify = base.TLSClientConfig.InsecureSkipVerify || at.insecure
	for _, dir := range c.CertDirs {
		if err := loadCertificates(base.TLSClientConfig, filepath.Join(dir, reference.Domain(at.location))); err != nil {
			return nil, err
		}
	}
	return base, nil
}

// loadCertificates reads a certs.d folder: *.crt are authorities, and each
// NAME.cert with its NAME.key is a client's certificate.
func loadCertificates(config *tls.Config, dir string) error {
	entries, _ := os.ReadDir(dir) // Docker's own folder is often closed to users
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch filepath.Ext(path) {
		case ".crt":
			pem, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			if config.RootCAs != nil {
				config.RootCAs = config.RootCAs.Clone()
			} else if config.RootCAs, err = x509.SystemCertPool(); err != nil {
				config.RootCAs = x509.NewCertPool()
			}
			if !config.RootCAs.AppendCertsFromPEM(pem) {
				return fmt.Errorf("%s holds no PEM certificate; replace or remove it", path)
			}
		case ".cert":
			pair, err := tls.LoadX509KeyPair(path, strings.TrimSuffix(path, ".cert")+".key")
			if err != nil {
				return fmt.Errorf("client certificate %s: %w; an authority's certificate must end in .crt", path, err)
			}
			config.Certificates = append(config.Certificates, pair)
		}
	}
	return nil
}

// explain adds the remedy to a failure to set up TLS.
func (c Client) explain(at endpoint, err error) error {
	host := reference.Domain(at.location)
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		remedy := "add its authority to SSL_CERT_FILE"
		if len(c.CertDirs) > 0 {
			remedy = "put its authority's certificate at " + filepath.Join(c.CertDirs[0], host, "ca.crt")
		}
		return fmt.Errorf("the certificate of %s is signed by an unknown authority; %s", host, remedy)
	}
	if _, plain := errors.AsType[tls.RecordHeaderError](err); (plain || errors.Is(err, http.ErrSchemeMismatch)) && !at.allowsHTTP() {
		return fmt.Errorf("%s speaks plain HTTP; to accept that, mark it insecure in registries.conf", host)
	}
	return err
}

func (at endpoint) allowsHTTP() bool {
	host := hostname(reference.Domain(at.location))
	address, _ := netip.ParseAddr(host)
	return at.insecure || address.IsLoopback() || host == "localhost" || strings.HasSuffix(host, ".localhost")
}

func hostname(hostPort string) string {
	if host, _, err := net.SplitHostPort(hostPort); err == nil {
		return host
	}
	return strings.Trim(hostPort, "[]")
}

// guard corrects two judgements that go-containerregistry makes of private
// addresses. It would speak plain HTTP to any of them, and it would refuse a
// token server on another port of the registry's own address.
type guard struct {
	base http.RoundTripper
	at   endpoint
}

// siblingPath stands for another port of the registry's host, which follows it.
const siblingPath = "/.sibling-port/"

var realmPattern = regexp.MustCompile(`realm="(https?://[^"]+)"`)

func (g guard) RoundTrip(request *http.Request) (*http.Response, error) {
	host := reference.Domain(g.at.location)
	own := request.URL.Host == host
	if request.URL.Scheme == "http" && !g.at.allowsHTTP() && (own || request.Header.Get("Authorization") != "") {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, errors.New("plain HTTP is only for loopback and for registries that registries.conf marks insecure")
	}
	if rest, ok := strings.CutPrefix(request.URL.Path, siblingPath); ok && own {
		port, path, _ := strings.Cut(rest, "/")
		request = request.Clone(request.Context())
		request.URL.Path, request.URL.Host, request.Host = "/"+path, net.JoinHostPort(hostname(host), port), ""
	}
	response, err := g.base.RoundTrip(request)
	if err != nil || !own {
		return response, err
	}
	challenges := response.Header["Www-Authenticate"]
	for i, challenge := range challenges {
		if match := realmPattern.FindStringSubmatch(challenge); match != nil {
			if realm, err := url.Parse(match[1]); err == nil && realm.Host != host && realm.Hostname() == hostname(host) {
				port := cmp.Or(realm.Port(), map[string]string{"http": "80", "https": "443"}[realm.Scheme])
				realm.Host, realm.Path = host, siblingPath+port+realm.Path
				challenges[i] = strings.Replace(challenge, match[1], realm.String(), 1)
			}
		}
	}
	return response, nil
}
