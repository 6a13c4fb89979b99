package sim

import (
	"time"

	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/internal/plan"
)

const (
	// forgetAfter is a gap between rounds after which the past says nothing of now.
	forgetAfter = 10 * time.Second
	freeDisk    = 1 << 40
)

// observer is what an agent remembers of its earlier probes.
type observer struct {
	histories     [maxNodes]history
	lastRound     time.Duration
	noQuorumSince time.Time
	// running is set if its epoch had a quorum at the latest look.
	running bool
}

type history struct {
	id                    cluster.NodeID
	member                cluster.MemberID
	agentSince, etcdSince time.Time
	adriftSince           time.Time
	durable, seen         uint64
	seenAt                time.Duration
}

// round is one look at the cluster.
type round struct {
	began time.Duration
	// harms is how many faults there had been when it began.
	harms int
	rec   *sealed
	obs   *cluster.Observation
	// coordinates is set if the observer's own member leads.
	coordinates bool
}

func (o *observer) acknowledged() map[cluster.MemberID]uint64 {
	indexes := map[cluster.MemberID]uint64{}
	for i := range o.histories {
		if h := &o.histories[i]; h.durable != 0 {
			indexes[h.member] = h.durable
		}
	}
	return indexes
}

func (n *node) hasAgent() bool { return n.agent != nil && !n.agent.frozen && n.held != nil }

func (w *World) report(n *node) *cluster.Report {
	a := n.agent
	// One allocation holds the report and the status that it points to.
	both := &struct {
		cluster.Report
		keeper cluster.KeeperStatus
	}{Report: cluster.Report{
		Node: n.id, Name: n.name, Address: n.address, Time: w.clock(n), FreeDisk: freeDisk,
		Record: n.held.Position(), Epoch: n.held.Epoch, Removed: n.held.Removed, Hears: a.hears,
		Duty: a.duty, Trust: a.trust, Task: a.task, Hashes: a.hashes, Prepared: a.prepared, Unprepared: a.unprepared, Running: a.running,
	}}
	if n.fence != nil {
		both.Fence = n.fence.String()
	}
	if n.keeper != nil {
		both.keeper = n.keeper.status
		both.Keeper = &both.keeper
	}
	return &both.Report
}

// look observes, and then goes on. Now and then the world moves on between two
// probes, so that the observation shows a state that never was.
func (w *World) look(n *node, then func(*round)) {
	o := &n.agent.observer
	if w.now-o.lastRound > forgetAfter {
		for i := range o.histories {
			h := &o.histories[i]
			h.agentSince, h.etcdSince, h.adriftSince = time.Time{}, time.Time{}, time.Time{}
		}
	}
	o.lastRound = w.now
	nodes := n.held.Nodes
	r := &round{began: w.now, harms: w.harms, rec: n.held}
	r.obs = &cluster.Observation{Self: n.id, Nodes: make(map[cluster.NodeID]cluster.Sighting, len(nodes))}
	if !w.chance(w.odds.stale) {
		w.probe(n, r, nodes)
		w.conclude(n, r)
		then(r)
		return
	}
	split := w.rng.IntN(len(nodes) + 1)
	w.probe(n, r, nodes[:split])
	n.agent.suspend(w.now, func() {
		w.probe(n, r, nodes[split:])
		w.conclude(n, r)
		then(r)
	})
}

// glance observes at once, and loses no probe.
func (w *World) glance(n *node) (r *round) {
	odds := w.odds
	w.odds.stale, w.odds.drop = 0, 0
	w.look(n, func(done *round) { r = done })
	w.odds = odds
	return r
}

func (w *World) probe(n *node, r *round, nodes []cluster.Node) {
	now := w.clock(n)
	for i := range nodes {
		entry, s := &nodes[i], cluster.Sighting{}
		target := w.at(entry)
		if target == nil {
			r.obs.Nodes[entry.ID] = w.absent(n, entry)
			continue
		}
		h := &n.agent.histories[target.index]
		if h.id != entry.ID {
			*h = history{id: entry.ID}
		}
		if h.member != entry.Member {
			*h = history{id: entry.ID, member: entry.Member, agentSince: h.agentSince}
		}
		heard := w.talk(n, target)
		if target.id == entry.ID && (target == n || heard && target.hasAgent() && !w.chance(w.odds.drop)) {
			s.Agent, s.Skew, h.agentSince = w.report(target), target.skew-n.skew, time.Time{}
		} else {
			s.AgentSilence = silence(&h.agentSince, now, heard && target.agent == nil)
		}
		p := target.etcd
		ours := p != nil && p.member == entry.Member && p.raft.id == r.rec.Epoch.Cluster
		switch {
		case entry.Member == 0:
		case heard && ours && w.answers(target) && !w.chance(w.odds.drop):
			s.Etcd, s.Serving, h.etcdSince = w.status(target), w.serves(target), time.Time{}
			if s.Serving {
				r.obs.List = &cluster.MemberList{Cluster: p.raft.id, Members: p.raft.members}
			}
			if w.now-h.seenAt >= time.Second/2 {
				h.durable, h.seen, h.seenAt = min(h.seen, p.last), p.last, w.now
			}
		default:
			s.EtcdSilence = silence(&h.etcdSince, now, heard && !ours)
		}
		r.obs.Nodes[entry.ID] = s
	}
}

// at returns the machine that probes of a node reach. An agent that has moved
// tells the others where it is.
func (w *World) at(entry *cluster.Node) *node {
	if n := w.byID(entry.ID); n != nil {
		return n
	}
	for _, n := range w.nodes {
		if n.address == entry.Address {
			return n
		}
	}
	return nil
}

// absent is the sighting of a node at whose address there is no machine.
func (w *World) absent(n *node, entry *cluster.Node) cluster.Sighting {
	s := cluster.Silence{Since: origin.Add(n.agent.startedAt + n.skew), Cause: "no route to host"}
	if entry.Member == 0 {
		return cluster.Sighting{AgentSilence: s}
	}
	return cluster.Sighting{AgentSilence: s, EtcdSilence: s}
}

func silence(since *time.Time, now time.Time, refused bool) cluster.Silence {
	if since.IsZero() {
		*since = now
	}
	if refused {
		return cluster.Silence{Since: *since, Cause: "connection refused", Refused: true}
	}
	return cluster.Silence{Since: *since, Cause: "no answer in time"}
}

func (w *World) conclude(n *node, r *round) {
	a, obs := n.agent, r.obs
	obs.At = w.clock(n)
	if obs.List != nil {
		a.noQuorumSince = time.Time{}
	} else if a.noQuorumSince.IsZero() {
		a.noQuorumSince = obs.At
	}
	obs.NoQuorumSince = a.noQuorumSince
	for i := range a.histories[:len(w.nodes)] {
		h := &a.histories[i]
		s, seen := obs.Nodes[h.id]
		switch {
		case !seen || s.Etcd == nil:
		case s.Serving || s.Etcd.Learner && s.Etcd.Leader != 0 || obs.List == nil:
			h.adriftSince = time.Time{}
		case h.adriftSince.IsZero():
			h.adriftSince = obs.At
		}
		if seen && !h.adriftSince.IsZero() {
			s.AdriftSince = h.adriftSince
			obs.Nodes[h.id] = s
		}
	}
	a.hears, a.running = "", obs.List != nil || plan.Running(r.rec.Record, obs)
	if leader := plan.Leader(r.rec.Record, obs); leader != nil && obs.Nodes[leader.ID].Agent != nil {
		a.hears, r.coordinates = leader.ID, leader.ID == n.id
	}
}
