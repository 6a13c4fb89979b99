package agentapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"quorate.dev/quorate/internal/store"
)

// Server routes calls to their handlers. Register them all before serving.
type Server struct{ routes map[string]route }

type route struct {
	access  Access
	handler http.Handler
}

// NewServer returns a server with no calls.
func NewServer() *Server { return &Server{map[string]route{}} }

// Listen opens a state directory's socket, for the directory's owner only. The
// caller holds the agent's lock, so a socket that is already there is stale.
func Listen(dir store.Dir) (net.Listener, error) {
	if err := store.Remove(dir.Socket()); err != nil {
		return nil, err
	}
	l, err := atSocket(dir, func(path string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	})
	if err != nil {
		return nil, err
	}
	l.SetUnlinkOnClose(false)
	if err := os.Chmod(dir.Socket(), 0o600); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// atSocket names the socket through a descriptor of its directory, because a
// socket's path may be no longer than 107 bytes.
func atSocket[T any](dir store.Dir, use func(path string) (T, error)) (T, error) {
	f, err := os.Open(string(dir))
	if err != nil {
		var none T
		return none, err
	}
	defer f.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", f.Fd(), filepath.Base(dir.Socket())))
}

// ServeLocal serves every call on the socket until ctx ends.
func (s *Server) ServeLocal(ctx context.Context, l net.Listener) error {
	return s.serve(ctx, l, func(*http.Request) Access { return Local })
}

// ServeNodes serves other agents on a TLS listener until ctx ends.
func (s *Server) ServeNodes(ctx context.Context, l net.Listener, isNode func(*tls.ConnectionState) bool) error {
	return s.serve(ctx, l, func(r *http.Request) Access {
		if r.TLS != nil && isNode(r.TLS) {
			return Nodes
		}
		return Anyone
	})
}

func (s *Server) serve(ctx context.Context, l net.Listener, caller func(*http.Request) Access) error {
	server := &http.Server{
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			route, known := s.routes[r.URL.Path]
			switch access := caller(r); {
			case known && access <= route.access:
				route.handler.ServeHTTP(w, withConnection(r))
			case known || access == Anyone:
				http.Error(w, "this needs a node credential", http.StatusForbidden)
			default:
				http.NotFound(w, r)
			}
		}),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
