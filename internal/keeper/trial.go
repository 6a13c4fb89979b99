package keeper

import (
	"context"
	"time"

	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/internal/etcd"
	"quorate.dev/quorate/internal/pki"
)

// confirm closes confirmed once an etcd on trial has answered this node's client.
// Its own word is not enough: flags can make it serve with TLS settings that lock
// quorate out, and with one voter nobody else could undo those.
func (l *life) confirm(o cluster.Orders, confirmed chan<- struct{}) {
	select {
	case <-l.serving:
	case <-l.exited:
		return
	}
	pool := etcd.NewPool(pki.ClientTLS(o.TLS))
	defer pool.Close()
	for {
		_, err := pool.At(o.Address).Status(context.Background())
		if err == nil {
			close(confirmed)
			return
		}
		l.refusal.Store(&err)
		select {
		case <-l.exited:
			return
		case <-time.After(pulse / 4):
		}
	}
}

// failure says why an etcd that ran out of patience is given up on.
func (l *life) failure(patience time.Duration) string {
	if err := l.refusal.Load(); err != nil {
		return "etcd runs, but quorate cannot call it: " + (*err).Error()
	}
	return "etcd did not serve, and made no progress for " + patience.String()
}
