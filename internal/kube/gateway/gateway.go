// Package gateway is the port at which `kubectl quorate` reaches the agents,
// through the API server's proxy. The proxy does not say who calls, and anyone
// on the nodes' network can reach the port, so every request carries a token.
package gateway

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"quorate.dev/quorate/internal/remote"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/listen"
	"quorate.dev/quorate/internal/sys/store"
)

const (
	maxRequest = 32 << 10
	maxHeader  = 16 << 10
	// callTimeout is well above an exchange's wait for output.
	callTimeout = 20 * time.Second
)

// Gateway hands the exchanges of callers that have a role to an agent.
type Gateway struct {
	Agent  *rpc.Client
	Tokens *Tokens
}

type connKey struct{}

// Serve answers over TLS until ctx ends, and then closes l. The API server checks
// no certificate of what it proxies to, so that is made up here and kept nowhere.
func (g Gateway) Serve(ctx context.Context, l net.Listener) error {
	defer l.Close()
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey(remote.Service, nil, nil)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return err
	}
	strangers := new(listen.Strangers)
	none, all := strangers.Split(tls.NewListener(l, &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}}),
		func(*tls.ConnectionState) bool { return false })
	defer none.Close()
	// Errors of the port itself arrive on the other listener.
	go func() { _ = http.Serve(none, http.NotFoundHandler()) }() //nolint:gosec // It gets no connection.

	routes := http.NewServeMux()
	routes.HandleFunc("POST "+remote.Path, func(w http.ResponseWriter, r *http.Request) {
		x, ok := g.admit(w, r)
		if ok {
			strangers.Serve(r.Context().Value(connKey{}).(net.Conn), func() { g.pass(w, r, x) })
		}
	})
	server := &http.Server{
		Handler: routes, MaxHeaderBytes: maxHeader, ReadHeaderTimeout: listen.Patience, WriteTimeout: time.Minute,
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				strangers.Forget(conn)
			}
		},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(all); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// admit reads a request with a good token, and refuses any other.
func (g Gateway) admit(w http.ResponseWriter, r *http.Request) (x remote.Exchange, ok bool) {
	role, err := g.Tokens.Role(r.Context(), r.Header.Get(remote.TokenHeader))
	if err != nil {
		refuse(w, http.StatusForbidden, err)
		return x, false
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	if err == nil {
		err = store.UnmarshalStrictly(body, &x)
	}
	if err != nil {
		refuse(w, http.StatusBadRequest, err)
		return x, false
	}
	x.Role = role
	return x, true
}

func (g Gateway) pass(w http.ResponseWriter, r *http.Request, x remote.Exchange) {
	ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
	defer cancel()
	output, err := rpc.Remote.Do(ctx, g.Agent, x)
	if errors.Is(err, rpc.ErrNoAgent) {
		err = rpc.TryAgain(errors.New("the agent beside the gateway is not running"))
	}
	if err != nil {
		refuse(w, http.StatusBadRequest, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(output) // A caller that has gone asks again.
}

// refuse answers as the API server does, so that a caller reads both alike.
func refuse(w http.ResponseWriter, code int, err error) {
	if rpc.Unavailable(err) {
		code = http.StatusServiceUnavailable
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(metav1.Status{ // The caller may have gone.
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: int32(code), Message: err.Error(),
	})
}
