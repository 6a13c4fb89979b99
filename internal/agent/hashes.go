package agent

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/internal/pace"
	"quorate.dev/quorate/internal/plan"
)

const (
	hashTimeout = 2 * time.Minute
	// hashRetry is the time between checks while something is in doubt.
	hashRetry = 3 * time.Second
)

// hashLoop has the coordinator compare the voters' data. A difference is
// reported only when two checks in a row show one.
func (t *tenure) hashLoop() {
	checked, doubt := time.Now(), false
	for pace.Sleep(t.ctx, heartbeat) {
		t.mu.Lock()
		obs, last := t.latest, t.local.hashes
		t.mu.Unlock()
		rec := t.replica.Get().Record
		if obs == nil {
			continue
		}
		if leader := plan.Leader(rec, obs); leader == nil || leader.ID != t.identity.ID {
			// What it found stands until it is checked again, should this node lead once more.
			continue
		}
		alarmed := slices.ContainsFunc(obs.Nodes[t.identity.ID].Etcd.Alarms, func(a cluster.Alarm) bool { return a.Kind == cluster.Corrupt })
		interval := rec.Spec.Repair.HashCheckIntervalOrDefault()
		switch {
		case alarmed != (last != nil && last.Alarmed):
			interval = 0
		case alarmed || doubt:
			interval = min(interval, hashRetry)
		}
		if time.Since(checked) < interval {
			continue
		}
		check, conclusive := t.compare(t.look())
		if differs(check) {
			slog.Warn("the members' data differs; checking again", "revision", check.Revision)
			check, conclusive = t.compare(t.look())
		}
		check.Alarmed, checked, doubt = alarmed, time.Now(), !conclusive || differs(check)
		if conclusive || alarmed || last != nil && last.Alarmed {
			t.update(func(l *local) { l.hashes = check })
		}
	}
}

func differs(check *cluster.HashCheck) bool {
	return len(slices.Compact(slices.Sorted(maps.Values(check.Hashes)))) > 1
}

// compare hashes the voters that answer at a revision that all of them have. It
// gives no hashes if a compaction came in between.
func (t *tenure) compare(r *round) (check *cluster.HashCheck, conclusive bool) {
	check = &cluster.HashCheck{At: r.obs.At, Hashes: map[cluster.MemberID]uint32{}}
	var voters []cluster.Node
	for _, n := range r.rec.Nodes {
		if s := r.obs.Nodes[n.ID]; n.Votes() && s.Serving {
			if voters = append(voters, n); len(voters) == 1 || s.Etcd.StoreRevision < check.Revision {
				check.Revision = s.Etcd.StoreRevision
			}
		}
	}
	if len(voters) < 2 {
		return check, true
	}
	ctx, cancel := context.WithTimeout(t.ctx, hashTimeout)
	defer cancel()
	var mu sync.Mutex
	var wg sync.WaitGroup
	compactions := map[int64]bool{}
	for _, n := range voters {
		wg.Go(func() {
			hash, compacted, err := t.observer.Member(n).HashKV(ctx, check.Revision)
			if err != nil {
				slog.Debug("cannot hash a member", "node", n.Name, "error", err)
				return
			}
			mu.Lock()
			defer mu.Unlock()
			check.Hashes[n.Member], compactions[compacted] = hash, true
		})
	}
	wg.Wait()
	if len(compactions) != 1 {
		clear(check.Hashes)
	}
	return check, len(compactions) == 1
}
