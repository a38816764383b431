package main

import (
	"context"
	"fmt"

	"golang.org/x/net/websocket"
)

// message has the few fields of the DevTools protocol that a screenshot needs.
// A real program would give the same address to chromedp, Playwright or Puppeteer.
type message struct {
	ID     int
	Params struct{ Name, LoaderID string }
	Error  struct{ Message string }
	Result struct {
		ErrorText, LoaderID string
		Data                []byte
	}
}

type request struct {
	ID     int    `json:"id"`
	Method string `json:"method"`
	Params params `json:"params"`
}

type params struct {
	URL     string `json:"url,omitempty"`
	Enabled bool   `json:"enabled,omitempty"`
}

type tab struct {
	socket *websocket.Conn
	lastID int
}

func screenshot(ctx context.Context, address, origin, page string) ([]byte, error) {
	socket, err := websocket.Dial(address, "", origin)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	t := &tab{socket: socket}
	if _, err := t.call("Page.enable", params{}); err != nil {
		return nil, err
	}
	if _, err := t.call("Page.setLifecycleEventsEnabled", params{Enabled: true}); err != nil {
		return nil, err
	}
	// Under emulation, a browser that is still starting can run out of time.
	if t.load(page) != nil {
		if err := t.load(page); err != nil {
			return nil, err
		}
	}
	reply, err := t.call("Page.captureScreenshot", params{})
	return reply.Result.Data, err
}

func (t *tab) load(page string) error {
	navigation, err := t.call("Page.navigate", params{URL: page})
	if err == nil {
		_, err = t.await(func(m message) bool {
			return m.Params.Name == "load" && m.Params.LoaderID == navigation.Result.LoaderID
		})
	}
	return err
}

func (t *tab) call(method string, params params) (message, error) {
	t.lastID++
	if err := websocket.JSON.Send(t.socket, request{t.lastID, method, params}); err != nil {
		return message{}, err
	}
	reply, err := t.await(func(m message) bool { return m.ID == t.lastID })
	if failure := reply.Error.Message + reply.Result.ErrorText; failure != "" {
		err = fmt.Errorf("%s: %q", method, failure)
	}
	return reply, err
}

func (t *tab) await(wanted func(message) bool) (message, error) {
	for {
		var m message
		if err := websocket.JSON.Receive(t.socket, &m); err != nil || wanted(m) {
			return m, err
		}
	}
}
