package rpc

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"

	"quorate.dev/quorate/internal/core/cluster"
)

func TestAChannelIsSpentOnlyByACallThatWasNotSent(t *testing.T) {
	var received atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		received.Add(1)
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer server.Close()
	at := netip.MustParseAddrPort(server.Listener.Addr().String())
	channel, err := OpenChannel(t.Context(), cluster.Address{Host: at.Addr().String(), Port: at.Port() - 3})
	if err != nil {
		t.Fatal(err)
	}
	defer channel.Close()
	for _, want := range []bool{false, true} {
		if _, err := Wake.Do(t.Context(), channel.Client, None{}); err == nil || channel.Spent() != want || received.Load() != 1 {
			t.Errorf("after %d requests and the error %v, Spent is %v", received.Load(), err, channel.Spent())
		}
	}
}
