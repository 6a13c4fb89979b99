package agent

import (
	"reflect"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/sys/pace"
)

// If every node probed every other each second, the cost would grow with the square of the
// cluster. So beyond three nodes, rounds are rarer while the cluster is calm or the work is
// another node's, and between them each node watches its neighbours.

const (
	// aloof is how long a node lets another's step go on before it looks.
	aloof = 100 * time.Millisecond
	// longestRest is the most time between rounds.
	longestRest = 8 * heartbeat
	// busyGap is longer than a coordinator with work to do leaves between its probes.
	busyGap = heartbeat/4 + aloof
)

// rest is the time between rounds while the cluster is calm, or the coordinator at work.
func rest(rec *cluster.Record) time.Duration {
	return min(heartbeat*time.Duration(max(len(rec.Nodes)-2, 1)), longestRest)
}

// spacing is the least time between an onlooker's rounds.
func spacing(rec *cluster.Record) time.Duration {
	return min(aloof*time.Duration(max(len(rec.Nodes)-3, 0)), heartbeat)
}

// patrolLoop probes this node's member and its neighbours in each second that has no round.
func (t *coordinator) patrolLoop() {
	for t.Clock.Beat(t.ctx, heartbeat) {
		r, rec := t.reporter.decided.Load(), t.replica.Get().Record
		if r == nil || rest(rec) == heartbeat || !r.calm && t.Clock.Since(r.began) < heartbeat*3/2 {
			continue
		}
		agent, member := plan.Neighbours(rec, t.identity.ID)
		sample := t.observer.Sample(rec, agent, member)
		t.backups.noteRevisions(rec, sample)
		if !r.calm || plan.StaysCalm(r.rec.Record, r.obs, sample) {
			continue
		}
		// The round that follows may take another second, which the others need not wait for.
		if t.changed.Notify(); t.lostNeighbour(r, sample) {
			t.wakeOthers(r)
		}
	}
}

// rouse has the other nodes look at once if r has found something that may lie off their patrols.
func (t *coordinator) rouse(before, r *round, summoned bool) {
	if before != nil && (t.lostNeighbour(before, r.obs) || before.calm && !r.calm && !summoned) {
		t.wakeOthers(before)
	}
}

func (t *coordinator) lostNeighbour(before *round, now *cluster.Observation) bool {
	agent, member := plan.Neighbours(before.rec.Record, t.identity.ID)
	was, is := before.obs.Nodes, now.Nodes
	return was[agent].Agent != nil && is[agent].Agent == nil || was[member].Etcd != nil && is[member].Etcd == nil
}

// wakeOthers wakes those that answered in r, unless they are awake: a new record wakes every
// node, and in a step the coordinator probes them all.
func (t *coordinator) wakeOthers(r *round) {
	if rec := t.replica.Get(); rest(rec.Record) == heartbeat || rec.Position() != r.rec.Position() || rec.Step != nil {
		return
	}
	for _, n := range r.rec.Nodes {
		if n.ID != t.identity.ID && r.obs.Nodes[n.ID].Agent != nil {
			t.loops.Go(func() { t.wake(n) })
		}
	}
}

// standAside holds back the round after r while the work is other nodes'.
// Otherwise each record would have every node probe every other, just when the
// step needs them to answer quickly. seen is what this node reported after r.
func (t *coordinator) standAside(r *round, seen local) {
	for began := time.Now(); ; {
		wake := t.changed.Next()
		rec := t.replica.Get().Record
		self := t.self(rec)
		if t.summoned.Load() || self == nil || rec.Released || rec.Step != nil && rec.Step.Node == t.identity.ID ||
			!reflect.DeepEqual(self, t.self(r.rec.Record)) {
			return
		}
		age := t.Clock.Since(r.began)
		left := spacing(rec) - age
		if rec.Step != nil {
			left = max(left, aloof-time.Since(began))
		}
		working := rec.Step != nil || rec.Position() != r.rec.Position()
		well := t.reporter.get() == seen && (self.Member == 0 || r.obs.Nodes[self.ID].Serving || self.Learner)
		if working && well && rest(rec) > heartbeat {
			left = max(left, min(busyGap-t.Clock.Since(t.observer.ProbedBy(r.leader.ID)), rest(rec)-age))
		}
		if left <= 0 || !pace.Await(t.ctx, wake, left) {
			return
		}
	}
}
