package agent

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/etcd"
	"quorate.dev/quorate/internal/node/epoch"
	"quorate.dev/quorate/internal/node/observe"
	"quorate.dev/quorate/internal/node/record"
	"quorate.dev/quorate/internal/pki"
	"quorate.dev/quorate/internal/platform"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/pace"
)

// membership is what the parts of a node share while it is in a cluster. It holds
// no state of theirs, and none of its fields changes once they run.
type membership struct {
	*agent
	credential *pki.NodeCredential
	// pins names the secrets that the credential was made from.
	pins     cluster.SecretReport
	agents   rpc.Network
	members  etcd.Pool
	replica  *record.Replica
	observer *observe.Observer
	epochs   *epoch.Node
	care     platform.Care
	// ctx ends when the node leaves, and loops holds all that runs in it.
	ctx   context.Context
	end   context.CancelFunc
	loops sync.WaitGroup
}

// round is one look at the cluster.
type round struct {
	began time.Time
	rec   record.Copy
	obs   *cluster.Observation
	// leader is nil unless the leader answered.
	leader *cluster.Node
	// calm is set if a patrol will do in place of the next rounds.
	calm bool
}

func (t *membership) look() *round {
	r := &round{began: t.Clock.Now(), rec: t.replica.Get()}
	r.obs = t.observer.Observe(r.rec.Record)
	r.leader = plan.Leader(r.rec.Record, r.obs)
	return r
}

func (r *round) coordinates() bool { return r.leader != nil && r.leader.ID == r.obs.Self }

// ballot is zero unless this node coordinates.
func (r *round) ballot() rpc.Ballot {
	if !r.coordinates() {
		return rpc.Ballot{}
	}
	return rpc.Ballot{Epoch: r.rec.Epoch.Number, Term: r.obs.Nodes[r.obs.Self].Etcd.Term}
}

func (t *membership) wake(n cluster.Node) {
	ctx, cancel := context.WithTimeout(t.ctx, t.replica.Get().Stretch(heartbeat))
	defer cancel()
	_, _ = rpc.Wake.Do(ctx, t.agents.At(t.observer.AgentAddress(n)), rpc.None{}) // It looks again soon anyway.
}

// fresh reports whether a round may still be acted on. The wall clock is asked
// too, because only it runs on while a machine is suspended.
func (t *membership) fresh(r *round) bool {
	age := max(t.Clock.Since(r.began), t.Clock.Now().Round(0).Sub(r.began.Round(0)))
	return age < plan.FreshFor(r.rec.Record, r.obs) && t.replica.Get().Position() == r.rec.Position()
}

// consult asks the other nodes what has happened before anything is started
// here: this node may have been removed, or be a copy of one that runs.
func (t *membership) consult() error {
	rec := t.replica.Get().Record
	ctx, cancel := context.WithTimeout(t.ctx, rec.Stretch(time.Second))
	defer cancel()
	newest := cluster.Report{Record: rec.Position()}
	for _, report := range rpc.Reports(ctx, t.agents, t.others(rec)) {
		if report.Record.Compare(newest.Record) > 0 {
			newest = report
		}
	}
	if newest.Node != "" {
		if err := t.replica.Fetch(t.ctx, t.agents.At(newest.Address), rpc.Ballot{}); err != nil {
			slog.Warn("cannot fetch a newer record", "from", newest.Name, "error", err)
		}
	}
	return t.checkClone(t.replica.Get().Record)
}

// checkClone fails if this node's ID also answers at the recorded address.
func (t *membership) checkClone(rec *cluster.Record) error {
	n := t.self(rec)
	if n == nil || n.Address == t.Address {
		return nil
	}
	ctx, cancel := context.WithTimeout(t.ctx, rec.Stretch(time.Second))
	defer cancel()
	for _, twin := range rpc.Reports(ctx, t.agents, []cluster.Address{n.Address}) {
		if twin.Node == n.ID && twin.Address != t.Address {
			return fmt.Errorf("%s is a clone of the node %s, which runs at %s; to add this machine, run `quorate reset` here, start the agent, and join", t.Dir, n.Name, n.Address)
		}
	}
	return nil
}

func (t *membership) secrets() pki.Secrets { return t.replica.Secrets() }

func (t *membership) self(rec *cluster.Record) *cluster.Node { return rec.Node(t.identity.ID) }

// others returns where the other nodes' agents are.
func (t *membership) others(rec *cluster.Record) []cluster.Address {
	var addresses []cluster.Address
	for _, n := range rec.Nodes {
		if n.ID != t.identity.ID && !n.Agentless {
			addresses = append(addresses, t.observer.AgentAddress(n))
		}
	}
	return addresses
}

// reach waits until this node has the record at a position.
func (t *membership) reach(ctx context.Context, position cluster.Position) error {
	ctx, cancel := context.WithTimeout(ctx, submitPatience)
	defer cancel()
	for {
		wake := t.changed.Next()
		if t.replica.Get().Position().Compare(position) >= 0 {
			return nil
		}
		if !pace.Await(ctx, wake, heartbeat) {
			return rpc.TryAgain(fmt.Errorf("the record did not reach %s in time", t.Name))
		}
	}
}

// yields asks the planner whether to take the record of another epoch.
func (t *membership) yields(to cluster.Epoch) bool {
	rec := t.replica.Get().Record
	if fence := t.epochs.Fence(rec); fence != nil {
		return plan.Yields(rec, nil, fence, to)
	}
	r := t.look()
	return plan.Yields(r.rec.Record, r.obs, nil, to)
}

// events adds those of the record and of the other nodes to this node's own.
func (t *membership) events(ctx context.Context, own []cluster.Event) []cluster.Event {
	rec := t.replica.Get().Record
	ctx, cancel := context.WithTimeout(ctx, rec.Stretch(heartbeat))
	defer cancel()
	own = append(own, rec.Events...)
	for _, answer := range rpc.Journal.DoAll(ctx, t.agents, t.others(rec), rpc.None{}) {
		own = append(own, answer.Reply...)
	}
	seen := map[cluster.Event]bool{}
	own = slices.DeleteFunc(own, func(e cluster.Event) bool {
		e.Time = e.Time.UTC().Round(0)
		defer func() { seen[e] = true }()
		return seen[e]
	})
	slices.SortStableFunc(own, func(a, b cluster.Event) int { return a.Time.Compare(b.Time) })
	return own
}
