package fetch

import "net/http"

// retriedKey marks the context of a request that [Get] retries itself.
type retriedKey struct{}

// Transport repeats a request whose connection broke or whose server is busy,
// provided that its body can be sent again.
type Transport struct{ Base http.RoundTripper }

// RoundTrip implements [http.RoundTripper].
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	hasBody := request.Body != nil && request.Body != http.NoBody
	if ctx.Value(retriedKey{}) != nil || hasBody && request.GetBody == nil {
		return t.Base.RoundTrip(request)
	}
	for failures := 1; ; failures++ {
		response, err := t.Base.RoundTrip(request)
		delay, again := Delay(failures, response)
		if !again || !repeatable(request, response, err) {
			return response, err
		}
		if err == nil {
			_ = response.Body.Close()
		}
		if err := Sleep(ctx, delay); err != nil {
			return nil, err
		}
		if hasBody {
			request = request.Clone(ctx)
			if request.Body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

func repeatable(request *http.Request, response *http.Response, err error) bool {
	if request.Method == http.MethodPatch { // it appends, so none of it may have been taken
		return err == nil && response.StatusCode == http.StatusTooManyRequests
	}
	if err != nil {
		return Dropped(err)
	}
	return Busy(response.StatusCode)
}
