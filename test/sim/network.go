package sim

import (
	"context"
	"errors"
	"io"
	"syscall"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/etcd"
	"quorate.dev/quorate/internal/node/agent"
	"quorate.dev/quorate/internal/pki"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/store"
)

// deadAfter is when pings end a connection whose peer has stopped answering.
const deadAfter = 6 * time.Second

// talk reports whether a call and its reply get through.
func (w *World) talk(a, b *node) bool {
	return !a.off && !b.off && !w.cuts[a.index][b.index] && !w.cuts[b.index][a.index]
}

// send has deliver run on the machine at an address, and waits for it as long as
// ctx allows. A call that has left arrives even if its caller no longer waits.
func (p *process) send(ctx context.Context, to cluster.Address, name string, deliver func(*node) error) (err error) {
	w, from := p.w, p.n
	n := w.find(func(n *node) bool { return n.address == to })
	if p.dead {
		return errKilled
	}
	from.calls++
	done := make(chan error, 1)
	if name += p.what + to.Host; n != nil {
		w.spawn(func() {
			far := time.Duration(0)
			if n != from {
				far = (from.delay + n.delay) / 2
			}
			w.sleep(w.latency(from, name)/2 + far)
			if !w.talk(from, n) || n != from && w.strikes(w.odds.drop, from, name) {
				return
			}
			err := deliver(n)
			if far > 0 {
				w.sleep(far)
			}
			if w.talk(from, n) && !w.strikes(w.odds.drop, n, name) {
				done <- err
			} else {
				close(done)
			}
		})
	}
	for began := w.now(); ; {
		answered, arrived := false, true
		w.outside(func() {
			select {
			case err, answered = <-done:
				arrived = answered
			case <-ctx.Done():
			case <-time.After(deadAfter):
			}
		})
		p.thaw()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case answered:
			return err
		case !arrived:
			done = nil
		case n == nil || done == nil || !w.talk(from, n) || w.now()-began > 10*deadAfter || n.agent != nil && n.agent.frozen && n != from:
			return syscall.ETIMEDOUT
		}
	}
}

// network is a process's view of it.
type network struct{ *process }

func (p network) Members(cluster.TLSFiles) etcd.Pool        { return pool(p) }
func (p network) Agents(as *pki.NodeCredential) rpc.Network { return agents{p.process, as.Pin()} }
func (p network) Pinned(pin string) rpc.Network             { return agents{p.process, pin} }

// agents calls those of one cluster.
type agents struct {
	*process
	pin string
}

func (agents) Close() {}

func (a agents) At(to cluster.Address) *rpc.Client {
	return rpc.Linked(func(ctx context.Context, name string, level cluster.Level, serve func(context.Context, *rpc.Server)) error {
		defer a.enter()()
		err := a.send(ctx, to, name, func(n *node) error {
			if n.port != nil && n.port.credential().Pin() != a.pin {
				return errors.New("x509: certificate signed by unknown authority")
			}
			return n.port.take(rpc.WithCallerLevel(ctx, a.n.level()), level, serve)
		})
		if err != nil && !errors.Is(err, rpc.ErrTooOld) {
			return rpc.TryAgain(err)
		}
		return err
	})
}

// listener is an agent's port, or its socket.
type listener struct {
	*process
	slot       **listener
	credential func() *pki.NodeCredential
	server     *rpc.Server
	// calls ends those in flight.
	calls map[uint64]context.CancelFunc
}

func (p network) ListenToNodes(_ context.Context, _ cluster.Address, credential func() *pki.NodeCredential) (agent.Listener, error) {
	return &listener{process: p.process, slot: &p.n.port, credential: credential}, nil
}

func (p network) ListenToCommands(dir store.Dir) (agent.Listener, error) {
	d := disk(p)
	return &listener{process: p.process, slot: &p.n.socket}, d.change(dir.Socket(), 0, func() error {
		p.n.link(dir.Socket(), p.w.newFile(nil))
		return nil
	})
}

func (*listener) Close() error { return nil }

func (l *listener) Serve(ctx context.Context, server *rpc.Server) error {
	defer l.enter()()
	if l.server, l.calls = server, map[uint64]context.CancelFunc{}; !l.dead {
		*l.slot = l
	}
	if l.w.outside(func() { <-ctx.Done() }); *l.slot == l {
		*l.slot = nil
	}
	for _, cancel := range l.calls {
		cancel()
	}
	return nil
}

// take serves a call, which ends with its caller's context or the listener.
func (l *listener) take(ctx context.Context, level cluster.Level, serve func(context.Context, *rpc.Server)) error {
	switch {
	case l == nil:
		return syscall.ECONNREFUSED
	case level > l.n.level():
		return rpc.ErrTooOld
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	call := l.w.next()
	l.calls[call] = cancel
	defer delete(l.calls, call)
	if l.thaw(); !l.dead {
		l.w.outside(func() { serve(ctx, l.server) })
	}
	if l.thaw(); l.dead {
		return io.EOF
	}
	return nil
}

// command returns a person's client of a machine's agent.
func (w *World) command(n *node) *rpc.Client {
	return rpc.Linked(func(ctx context.Context, _ string, level cluster.Level, serve func(context.Context, *rpc.Server)) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		return n.socket.take(ctx, level, serve)
	})
}
