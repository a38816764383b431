package wire

import (
	"context"
	"io"
	"sync"
	"time"
)

// relayGrace is how long a departed client's last bytes may take to be passed on.
const relayGrace = time.Second

// Relay serves a client's stream by making the same call on upstream, and
// returns when either side is done with it.
func Relay(client *Stream, upstream Caller) {
	server, err := upstream.session().open(client.method, nil)
	if err != nil {
		_ = SendResult(client, None{}, err)
		return
	}
	defer server.Close()
	defer context.AfterFunc(client.ctx, func() { time.AfterFunc(relayGrace, server.Close) })()
	go func() {
		copyLanes(server, client)
		<-client.ctx.Done()
		server.Close()
	}()
	copyLanes(client, server)
	<-server.ctx.Done()
}

func copyLanes(to, from *Stream) {
	var copies sync.WaitGroup
	for i := range from.lanes {
		copies.Go(func() {
			if _, err := io.Copy(&to.lanes[i], &from.lanes[i]); err == nil {
				_ = to.lanes[i].CloseWrite()
			}
		})
	}
	copies.Wait()
}
