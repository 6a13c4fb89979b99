package rebuild

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"path"
	"time"
)

// Dial opens a connection, as net.Dialer does.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// withPort returns an endpoint as HOST:PORT.
func (f *files) withPort(endpoint string) string {
	if _, _, err := net.SplitHostPort(endpoint); err != nil {
		return net.JoinHostPort(endpoint, f.apiPort())
	}
	return endpoint
}

// checkEndpoint refuses to found a second cluster beside one that has the same CA.
func (f *files) checkEndpoint(ctx context.Context, dial Dial, endpoint string) error {
	if endpoint == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	ca, _ := f.tree.File(path.Join(f.CertDir, "ca.crt"))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.Data)
	conn, err := dial(ctx, "tcp", f.withPort(endpoint))
	if err != nil {
		return nil //nolint:nilerr // Nobody is meant to be there.
	}
	defer conn.Close()
	// Every API server has that name.
	if tls.Client(conn, &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, ServerName: "kubernetes"}).HandshakeContext(ctx) != nil {
		return nil //nolint:nilerr // It is a load balancer with nothing behind it, or another cluster.
	}
	return fmt.Errorf("an API server of this cluster answers at %s; if it is restored already, add --join; "+
		"if an old node is left, use `quorate restore` there; and to rehearse, name another --endpoint", endpoint)
}
