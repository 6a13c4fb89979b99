// Package forward stands in for a member that is down, by passing the
// connections to its loopback client port on to another member. TLS runs from
// end to end.
//
// A kubeadm node's API server knows only that port. Its kubelet needs that API
// server to replace etcd's pod, and would otherwise wait 34 s for it.
package forward

import (
	"cmp"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"quorate.dev/quorate/internal/sys/pace"
)

const (
	dialTimeout = time.Second
	// A connection is ended once no call is likely to be in flight: after a silence of lull if
	// the member spoke last, of replyTime if the client did, or else after hangUpTime.
	lull       = 40 * time.Millisecond
	replyTime  = time.Second
	hangUpTime = 5 * time.Second
	// gap parts one hang-up from the next. An API server that redials dozens of connections
	// at once is slow to see that another has ended, and sends a write into it.
	gap = 20 * time.Millisecond
)

// Forwarder forwards one local port. Its methods are for one goroutine.
type Forwarder struct {
	local string
	peers func() []string

	listener net.Listener
	hangUp   context.CancelFunc
	calls    context.Context
	active   sync.WaitGroup
	// turn is held for a gap after each hang-up.
	turn sync.Mutex
}

// New returns a forwarder that does not listen yet. For each connection it asks
// peers where to go, best first.
func New(local string, peers func() []string) *Forwarder {
	return &Forwarder{local: local, peers: peers}
}

// Listen takes the port, unless it has it. It fails while etcd does.
func (f *Forwarder) Listen() error {
	if f.listener != nil {
		return nil
	}
	listener, err := net.Listen("tcp", f.local)
	if err != nil {
		return err
	}
	if f.calls == nil {
		f.calls, f.hangUp = context.WithCancel(context.Background())
	}
	f.listener = listener
	calls := f.calls
	f.active.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			f.active.Go(func() { f.pass(calls, conn) })
		}
	})
	return nil
}

// Yield frees the port for etcd. Connections that are open go on.
func (f *Forwarder) Yield() {
	if f.listener != nil {
		_ = f.listener.Close()
		f.listener = nil
	}
}

// Close frees the port and ends the connections, so that clients go back to the
// local member. The forwarder can listen again.
func (f *Forwarder) Close() {
	f.Yield()
	if f.calls != nil {
		f.hangUp()
		f.calls = nil
	}
	f.active.Wait()
}

func (f *Forwarder) pass(ctx context.Context, client net.Conn) {
	defer client.Close()
	dialer := net.Dialer{Timeout: dialTimeout}
	for _, peer := range f.peers() {
		if server, err := dialer.DialContext(ctx, "tcp", peer); err == nil {
			f.splice(ctx, client, server)
			return
		}
	}
}

// splice copies both ways until either side ends, or the context does and there is a lull.
func (f *Forwarder) splice(ctx context.Context, client, member net.Conn) {
	open, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	var asked, answered traffic
	var copies sync.WaitGroup
	copies.Go(func() { _, _ = io.Copy(client, io.TeeReader(member, &answered)); end() })
	copies.Go(func() { _, _ = io.Copy(member, io.TeeReader(client, &asked)); end() })
	select {
	case <-open.Done():
	case <-ctx.Done():
		patience, cancel := context.WithTimeout(open, hangUpTime)
		defer cancel()
		for pace.Sleep(patience, gap/4) {
			if quiet(asked.silence(), answered.silence()) && f.turn.TryLock() {
				time.AfterFunc(gap, f.turn.Unlock)
				break
			}
		}
	}
	_, _ = client.Close(), member.Close()
	copies.Wait()
}

func quiet(client, member time.Duration) bool {
	if client < member {
		return client >= replyTime
	}
	return member >= lull
}

// traffic notes when bytes last passed.
type traffic struct{ at atomic.Pointer[time.Time] }

func (t *traffic) Write(p []byte) (int, error) {
	t.at.Store(new(time.Now()))
	return len(p), nil
}

func (t *traffic) silence() time.Duration { return time.Since(*cmp.Or(t.at.Load(), new(time.Time))) }
