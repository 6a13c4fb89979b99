package staticpod

import (
	"context"
	"sync"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/node/keeper"
	"quorate.dev/quorate/internal/platform"
	"quorate.dev/quorate/internal/platform/staticpod/forward"
	"quorate.dev/quorate/internal/sys/pace"
)

// plainWindow is how long the port is held before a plain etcd, which would not
// wait for it. The API server reconnects within it, and no pod starts as quickly.
const plainWindow = 1500 * time.Millisecond

// StandIn forwards the loopback client port to another member whenever the
// local one is down and not about to start, until ctx ends.
func (r *Runner) StandIn(ctx context.Context, address cluster.Address, serving func() platform.Serving) {
	f := forward.New(address.Local().String(), func() []string { return serving().Peers })
	defer f.Close()
	var changed pace.Signal
	var watch sync.WaitGroup
	defer watch.Wait()
	watch.Go(func() { _ = keeper.FilesIn(r.Dir).WatchStatus(ctx, changed.Notify) }) // Without it the timer serves.

	var keeperSeen, held time.Time
	for hadKeeper := false; ctx.Err() == nil; {
		wake := changed.Next()
		k, seen, pause := r.status(), serving(), 500*time.Millisecond
		if hadKeeper || k.State != "" {
			keeperSeen = time.Now()
		}
		hadKeeper = k.State != ""
		down := !hadKeeper || k.State == cluster.KeeperIdle || k.State == cluster.KeeperRefused || k.Lost
		leaving := !hadKeeper && time.Since(keeperSeen) < plainWindow
		switch {
		case down && len(seen.Peers) > 0 && (leaving || r.Foreign() == nil):
			if held = time.Now(); f.Listen() != nil || leaving {
				pause = poll
			}
		case seen.ServedAt.After(held):
			f.Close()
		default:
			f.Yield()
		}
		pace.Await(ctx, wake, pause)
	}
}
