package agent

import (
	"errors"
	"log/slog"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/node/record"
	"quorate.dev/quorate/internal/sys/pace"
)

const (
	// heartbeat is the time between rounds when nothing happens. Only a failure
	// has to be found by looking: everything else wakes the loop.
	heartbeat = time.Second
	// eager is the first pause while work waits for etcd, which announces nothing.
	eager = 5 * time.Millisecond
)

// coordinator looks at the cluster and does what the planner says. Beside the leader
// it also writes the record.
type coordinator struct {
	*membership
	reporter *reporter
	backups  *backups
	issuer   *issuer
	// turn is held from reading the record to writing the next.
	turn pace.Mutex
}

// decideLoop observes, asks the planner, and does what falls to this node. It
// returns nil once the node has left the cluster.
func (t *coordinator) decideLoop() error {
	defer t.reporter.turned.Notify()
	pause, said := eager, ""
	for {
		wake := t.changed.Next()
		rec := t.replica.Get().Record
		if t.self(rec) == nil || rec.Released {
			return nil
		}
		if err := t.checkClone(rec); err != nil {
			return err
		}
		summoned, before := t.summoned.Swap(false), t.reporter.decided.Load()
		r, d, err := t.decide()
		seen := t.reporter.get()
		t.rouse(before, r, summoned)
		if (err == nil || d.AnyRecord) && d.Action != nil && d.By == t.identity.ID {
			err = t.act(r, d)
		}
		says := d.Says
		if err != nil && !errors.Is(err, record.ErrStale) {
			says += ": " + err.Error()
		}
		if says != said {
			slog.Debug("planned", "next", says, "by", d.By)
			pause, said = eager, says
		}
		// Those with no part in the work only keep an eye on it.
		involved := r.coordinates() || d.By == t.identity.ID || r.leader == nil || d.By == "" && rec.Step != nil && rec.Step.Node == t.identity.ID
		wait := t.Clock.UntilBeat(heartbeat)
		switch {
		case r.calm && err == nil:
			wait += rest(rec) - heartbeat
		case !involved || !d.Due && err == nil:
			pause = heartbeat
		case err == nil && d.Announced && (d.Action == nil || d.By != t.identity.ID):
			wait, pause = heartbeat/4, eager
		default:
			pause = min(pause*3/2, heartbeat/4)
			wait = pause
		}
		if !pace.Await(t.ctx, wake, wait) {
			return nil
		}
		if !involved {
			t.standAside(r, seen)
		}
	}
}

// decide makes one round, and writes the record if that is what it calls for.
func (t *coordinator) decide() (*round, plan.Decision, error) {
	t.turn.Lock()
	defer t.turn.Unlock()
	r := t.look()
	d := plan.Next(r.rec.Record, r.obs)
	r.calm = rest(r.rec.Record) > heartbeat && !d.Due && plan.Calm(r.rec.Record, r.obs)
	t.reporter.remember(r)
	t.backups.assignBackups(r)
	if err := t.catchUp(r); err != nil || !r.coordinates() {
		return r, d, err
	}
	w, err := t.writer(r)
	if err == nil && d.Record != nil && d.Action == nil {
		err = w.Write(t.ctx, d.Record)
	}
	return r, d, err
}

// catchUp fetches a newer record from an agent that has one, and then returns
// record.ErrStale.
func (t *coordinator) catchUp(r *round) error {
	var newest *cluster.Report
	position := r.rec.Position()
	for _, n := range r.rec.Nodes {
		if s := r.obs.Nodes[n.ID]; s.Agent != nil && s.Agent.Record.Compare(position) > 0 {
			newest, position = s.Agent, s.Agent.Record
		}
	}
	switch {
	case newest == nil:
		return nil
	case t.replica.Get().Position().Compare(position) >= 0:
		return record.ErrStale
	}
	return errors.Join(record.ErrStale, t.replica.Fetch(t.ctx, t.agents.At(newest.Address), r.ballot()))
}

var errNoMajority = errors.New("no majority of the voters' agents answers")

// writer returns the coordinator's hold on the round's record, once etcd and
// the agents that answer have it too.
func (t *coordinator) writer(r *round) (*record.Writer, error) {
	w := &record.Writer{Replica: t.replica, Base: r.rec, Ballot: r.ballot(), Etcd: t.observer.Member(*r.leader), Agents: t.agents}
	behind := false
	for id, s := range r.obs.Nodes {
		if s.Agent != nil && id != t.identity.ID {
			w.Audience = append(w.Audience, s.Agent.Address)
			behind = behind || s.Agent.Record != r.rec.Position()
		}
	}
	witnesses := plan.Witnesses(r.rec.Record, r.obs)
	w.Need = min(cluster.Quorum(len(witnesses)), len(witnesses))
	for _, n := range witnesses {
		if report := r.obs.Nodes[n.ID].Agent; n.ID == t.identity.ID {
			w.Need--
		} else if report != nil {
			w.Witnesses = append(w.Witnesses, report.Address)
		}
	}
	if err := t.replica.Flush(); err != nil {
		return nil, err
	}
	if behind {
		w.Spread(t.ctx)
	}
	if r.obs.List == nil || len(w.Witnesses) < w.Need {
		return nil, errNoMajority
	}
	found, err := w.Check(t.ctx)
	if found != "" && r.rec.Sequence > 1 {
		t.note(cluster.Event{Kind: "RecordRestored", Message: "put the agents' record back into etcd, where it was " + found})
	}
	return w, err
}
