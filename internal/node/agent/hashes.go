package agent

import (
	"context"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
)

const hashTimeout = 2 * time.Minute

// hashLoop has the coordinator compare the voters' data. A difference is
// reported only when two checks in a row show one.
func (t *coordinator) hashLoop() {
	checked, doubt := time.Now(), false
	for t.Clock.Beat(t.ctx, heartbeat) {
		r, last := t.reporter.decided.Load(), t.reporter.get().hashes
		if r == nil {
			continue
		}
		due, alarmed := plan.HashesDue(r.rec.Record, r.obs, last, time.Since(checked), doubt)
		if !due {
			continue
		}
		check, conclusive := t.compareAll()
		if differs(check) {
			slog.Warn("the members' data differs; checking again", "revision", check.Revision)
			check, conclusive = t.compareAll()
		}
		check.Alarmed, checked, doubt = alarmed, time.Now(), !conclusive || differs(check)
		if conclusive || alarmed || last != nil && last.Alarmed {
			t.reporter.update(func(l *local) { l.hashes = check })
		}
	}
}

func differs(check *cluster.HashCheck) bool {
	return len(slices.Compact(slices.Sorted(maps.Values(check.Hashes)))) > 1
}

// compareAll compares the voters that serve. One that a CORRUPT alarm names is left
// out if it spoils that, as it does by being at another revision or compaction.
func (t *coordinator) compareAll() (check *cluster.HashCheck, conclusive bool) {
	r := t.look()
	voters := slices.DeleteFunc(slices.Clone(r.rec.Nodes), func(n cluster.Node) bool { return !n.Votes() || !r.obs.Nodes[n.ID].Serving })
	if len(voters) < 2 {
		return &cluster.HashCheck{At: r.obs.At, Hashes: map[cluster.MemberID]uint32{}}, true
	}
	check, conclusive = t.compare(r, voters)
	others := slices.DeleteFunc(slices.Clone(voters), func(n cluster.Node) bool {
		return r.leader != nil && slices.Contains(r.obs.Nodes[r.leader.ID].Etcd.Alarms, cluster.Alarm{Kind: cluster.Corrupt, Member: n.Member})
	})
	lacking := func(n cluster.Node) bool { _, ok := check.Hashes[n.Member]; return !ok }
	if len(others) < len(voters) && slices.ContainsFunc(others, lacking) {
		return t.compare(r, others)
	}
	return check, conclusive
}

// compare hashes voters at a revision that all of them have. It gives no hashes if
// a compaction came in between.
func (t *coordinator) compare(r *round, voters []cluster.Node) (check *cluster.HashCheck, conclusive bool) {
	check = &cluster.HashCheck{At: r.obs.At, Hashes: map[cluster.MemberID]uint32{}, Revision: math.MaxInt64}
	for _, n := range voters {
		check.Revision = min(check.Revision, r.obs.Nodes[n.ID].Etcd.StoreRevision)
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
