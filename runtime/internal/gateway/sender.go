package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"

	"github.com/gondolin/gondolin/runtime/internal/gateway/secrets"
)

// sender is the one place where a request holds values. Everything that comes
// back passes its masker first.
type sender struct {
	*trip
	masker   *secrets.Masker
	answered bool
}

func (s *sender) maskHeader(header http.Header) {
	if s.masker != nil {
		s.masker.Header(header)
	}
}

func (s *sender) RoundTrip(request *http.Request) (response *http.Response, err error) {
	host, port := s.question.Host, s.question.Port
	revealed := request.Clone(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{
		GotConn: s.noteAddress,
	}))
	revealed.Trailer = request.Trailer
	s.record.Secrets, s.masker, err = s.gateway.vault.Reveal(revealed, s.secrets, func(name string) bool {
		return s.regime.ReceivesSecret(name, host, port)
	})
	if err != nil {
		return nil, err
	}
	if s.masker != nil {
		secrets.KeepReadable(revealed.Header)
	}
	h2c := request.ProtoMajor == 2 && s.exchange.flow.tls == nil && request.URL.Scheme == "http"
	if response, err = s.regime.pool.roundTrip(revealed, host, port, s.decision.Reach, h2c); err != nil {
		return nil, err
	}
	response.Request = request
	if s.masker != nil {
		response.Status = s.masker.String(response.Status)
		s.masker.Response(response)
	}
	s.record.Status, s.answered = response.StatusCode, true
	s.send()
	return response, nil
}

func (s *sender) noteAddress(info httptrace.GotConnInfo) {
	conn := info.Conn
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if direct, ok := conn.(*upstreamConn); ok && direct.checked {
		s.address.Store(&direct.address)
		// A policy that came during the dial could not judge the address.
		if now := s.gateway.regime(); now != s.regime && !s.stillAllowed(now) {
			s.revoke(errRevoked)
			if !info.Reused {
				conn.Close() // The transport may write before it looks at the context.
			}
		}
	}
}

func (s *sender) send() {
	if address := s.address.Load(); address != nil {
		s.record.Address = address.String()
	}
	s.gateway.record(s.record)
}

func (s *sender) fail(w http.ResponseWriter, r *http.Request, err error) {
	if refusal, ok := errors.AsType[*addressRefusal](err); ok {
		s.record.Secrets = nil
		s.gateway.refuse(w, http.StatusForbidden, s.record, refusal.Decision)
		return
	}
	if errors.Is(context.Cause(r.Context()), errRevoked) {
		err = errRevoked
	}
	s.record.Error = s.masker.String(err.Error())
	text := fmt.Sprintf("gondolin could not complete this request to %s: %s", s.question.Host, s.record.Error)
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		s.record.Secrets, s.record.Remedy = nil, "--upstream-ca FILE"
		text += "\nif the server has a private CA, trust it with: " + s.record.Remedy
	}
	if source, ok := errors.AsType[*secrets.SourceError](err); ok {
		cause := s.gateway.vault.Masker(func(string) bool { return true }).String(source.Unwrap().Error())
		s.gateway.log.Warn(source.Error() + ": " + cause)
	}
	if !s.answered {
		s.send()
	}
	http.Error(w, text, http.StatusBadGateway)
}
