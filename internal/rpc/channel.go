package rpc

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync/atomic"

	"quorate.dev/quorate/internal/core/cluster"
)

// Channel is one TLS connection to an agent whose certificate proves nothing.
// Both ends know Binding and nobody between them can, so a proof that signs it
// holds for every call on this connection and for no other.
type Channel struct {
	*Client
	Binding []byte
	conn    net.Conn
	dials   atomic.Int32
}

// OpenChannel connects to the agent at an address.
func OpenChannel(ctx context.Context, address cluster.Address) (*Channel, error) {
	client := &Client{base: "https://" + address.Agent(), where: "at " + address.Agent()}
	dialer := tls.Dialer{Config: &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true}} //nolint:gosec // The caller checks a proof.
	conn, err := dialer.DialContext(ctx, "tcp", address.Agent())
	if err != nil {
		return nil, TryAgain(err)
	}
	channel := &Channel{Client: client, Binding: binding(new(conn.(*tls.Conn).ConnectionState())), conn: conn}
	client.http = &http.Client{Transport: &http.Transport{DialTLSContext: func(context.Context, string, string) (net.Conn, error) {
		if channel.dials.Add(1) > 1 {
			return nil, errors.New("the connection broke")
		}
		return conn, nil
	}}}
	return channel, nil
}

// Spent reports whether a call was not sent because the connection had been given
// up. net/http does that to a sound one too, when a busy machine holds it up for 50 ms.
func (c *Channel) Spent() bool { return c.dials.Load() > 1 }

// Close ends the connection.
func (c *Channel) Close() { _ = c.conn.Close() }

func binding(state *tls.ConnectionState) []byte {
	if state == nil {
		return nil
	}
	secret, _ := state.ExportKeyingMaterial("EXPORTER-quorate-channel", nil, 32) // Nothing is proved on a channel without one.
	return secret
}

type connectionKey struct{}

func withConnection(r *http.Request) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), connectionKey{}, r.TLS))
}

// Binding returns, in a handler, the Binding of the caller's Channel.
func Binding(ctx context.Context) []byte {
	state, _ := ctx.Value(connectionKey{}).(*tls.ConnectionState)
	return binding(state)
}
