// Package observe probes every node's agent and member, and remembers enough of
// the earlier probes for the planner to tell a hiccup from an outage.
package observe

import (
	"context"
	"maps"
	"sync"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/etcd"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/pace"
)

const (
	// probeTimeout bounds each call of a probe, under the default timers.
	probeTimeout = time.Second
	// glance is how long a round waits for whatever failed its last probe, so that
	// a hung member delays one round and no more.
	glance = 20 * time.Millisecond
	// forgetAfter is a gap between rounds after which the past says nothing of now.
	forgetAfter = 10 * time.Second
)

// Config is what an observer needs.
type Config struct {
	Agents  rpc.Network
	Members etcd.Pool
	Clock   pace.Clock
	// Self returns the report of the observer's own node.
	Self func() cluster.Report
	// Revived is called when something answers that had been silent.
	Revived func()
}

// Observer makes observations. It is safe for concurrent use.
type Observer struct {
	Config
	// life ends the probes that outlast their round.
	life context.Context

	mu            sync.Mutex
	nodes         map[cluster.NodeID]*history
	lastRound     time.Time
	noQuorumSince time.Time
	isolation     isolation
}

// New returns an observer whose probes end with ctx.
func New(ctx context.Context, config Config) *Observer {
	return &Observer{Config: config, life: ctx, nodes: map[cluster.NodeID]*history{}}
}

// round collects the answers to its own probes, and to no earlier one.
type round struct {
	began     time.Time
	timeout   time.Duration
	rec       *cluster.Record
	caller    rpc.Caller
	sightings map[cluster.NodeID]cluster.Sighting
	list      *cluster.MemberList
	// sample is nil if the round probes everything.
	sample *sample
	// awaited are the probes that are expected to succeed, and all adds the rest.
	awaited, all sync.WaitGroup
}

// sample names the agent and the member that are probed beside the observer's own member.
type sample struct{ agent, member cluster.NodeID }

func (r *round) coversAgent(id cluster.NodeID) bool { return r.sample == nil || id == r.sample.agent }

func (r *round) coversMember(id cluster.NodeID) bool { return r.lists(id) || id == r.sample.member }

// lists reports whether a member is asked for a linearizable read too.
func (r *round) lists(id cluster.NodeID) bool { return r.sample == nil || id == r.caller.Node }

// Observe probes the nodes of a record. Whatever hangs delays it by an election
// timeout, or a second if that is longer.
func (o *Observer) Observe(rec *cluster.Record) *cluster.Observation {
	return o.conclude(o.ask(rec, nil), o.Self())
}

// Sample probes the observer's own member, and one other agent and member. The result holds
// their answers and nothing else, so it must not be planned from.
func (o *Observer) Sample(rec *cluster.Record, agent, member cluster.NodeID) *cluster.Observation {
	r := o.ask(rec, &sample{agent, member})
	o.mu.Lock()
	defer o.mu.Unlock()
	obs := &cluster.Observation{At: o.Clock.Now(), Self: r.caller.Node, List: r.list, Nodes: maps.Clone(r.sightings)}
	for id, s := range obs.Nodes {
		if h := o.history(id); s.Etcd != nil && h.member == s.Etcd.Member {
			h.marks.note(obs.At, s.Etcd.Committed, r.timeout/2)
		}
	}
	return obs
}

func (o *Observer) ask(rec *cluster.Record, only *sample) *round {
	self := o.Self()
	r := &round{
		began: o.Clock.Now(), timeout: rec.Stretch(probeTimeout), rec: rec, sample: only,
		caller: rpc.Caller{Node: self.Node, Address: self.Address}, sightings: map[cluster.NodeID]cluster.Sighting{self.Node: {Agent: &self}},
	}
	o.launch(r, self)
	r.awaited.Wait()
	finished := make(chan struct{})
	go func() { r.all.Wait(); close(finished) }()
	select {
	case <-finished:
	case <-time.After(glance - o.Clock.Since(r.began)):
	}
	return r
}

func (o *Observer) launch(r *round, self cluster.Report) {
	o.mu.Lock()
	defer o.mu.Unlock()
	// The wall clock, unlike the monotonic one, runs on while a machine is suspended.
	stale := r.began.Round(0).Sub(o.lastRound.Round(0)) > r.rec.Stretch(forgetAfter)
	o.lastRound = r.began
	maps.DeleteFunc(o.nodes, func(id cluster.NodeID, _ *history) bool { return r.rec.Node(id) == nil })
	var addresses, plain []cluster.Address
	for _, n := range r.rec.Nodes {
		if n.Plaintext {
			plain = append(plain, n.Address)
		}
	}
	o.Members.Plaintext(plain)
	for _, n := range r.rec.Nodes {
		h := o.history(n.ID)
		if h.member != n.Member {
			h.member, h.etcd, h.adriftSince, h.marks = n.Member, &trail{}, time.Time{}, marks{}
		}
		if stale {
			h.agent, h.etcd, h.adriftSince = &trail{}, &trail{}, time.Time{}
		}
		if n.ID == self.Node {
			h.heard(&self)
		} else if !n.Agentless && r.coversAgent(n.ID) {
			address := h.agentAddress(n)
			o.probe(r, h.agent, func(ctx context.Context) error { return o.probeAgent(ctx, r, n, h, address) })
		}
		if r.coversMember(n.ID) {
			h.lookElsewhere()
		}
		if address := h.etcdAddress(n); n.Member != 0 && !address.IsZero() {
			addresses = append(addresses, address)
			if r.coversMember(n.ID) {
				o.probe(r, h.etcd, func(ctx context.Context) error { return o.probeMember(ctx, r, n, address) })
			}
		}
	}
	o.Members.Keep(addresses)
}

func (o *Observer) history(id cluster.NodeID) *history {
	if o.nodes[id] == nil {
		o.nodes[id] = &history{agent: &trail{}, etcd: &trail{}}
	}
	return o.nodes[id]
}

// probe starts a probe, unless a silent target already has one on its way. One that has
// called since gets a second, as the first may have been sent while it was off. The
// caller holds the lock.
func (o *Observer) probe(r *round, t *trail, ask func(context.Context) error) {
	expected := t.silence.Since.IsZero()
	if !expected && (t.inFlight > 1 || t.inFlight == 1 && !t.called) {
		return
	}
	t.inFlight++
	t.called = false
	if expected {
		r.awaited.Add(1)
	}
	r.all.Go(func() {
		if expected {
			defer r.awaited.Done()
		}
		ctx, cancel := context.WithTimeout(o.life, r.timeout)
		defer cancel()
		err := ask(ctx)
		o.mu.Lock()
		t.inFlight--
		revived := t.note(r.began, o.Clock.Now(), r.timeout, err)
		o.mu.Unlock()
		if revived {
			o.Revived()
		}
	})
}

func (o *Observer) conclude(r *round, self cluster.Report) *cluster.Observation {
	o.mu.Lock()
	defer o.mu.Unlock()
	obs := &cluster.Observation{At: o.Clock.Now(), Self: self.Node, List: r.list, Nodes: map[cluster.NodeID]cluster.Sighting{}}
	if r.list != nil {
		o.noQuorumSince = time.Time{}
	} else if o.noQuorumSince.IsZero() {
		o.noQuorumSince = obs.At
	}
	obs.NoQuorumSince = o.noQuorumSince
	for _, n := range r.rec.Nodes {
		s, h := r.sightings[n.ID], o.history(n.ID)
		if n.ID == self.Node {
			s.Agent = &self
			h.heard(&self)
		}
		if s.Agent == nil {
			s.AgentSilence = h.agent.silenceAt(obs.At)
		}
		if h.member == n.Member && n.Member != 0 {
			h.sighted(&s, obs, r.timeout)
		}
		obs.Nodes[n.ID] = s
	}
	obs.IsolatedUntil = o.isolation.note(r.rec, obs, r.timeout)
	return obs
}

// Hint notes where a node says it is. That address is tried only while the node
// does not answer at its recorded one, so a clone never displaces its original.
func (o *Observer) Hint(caller rpc.Caller) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if h := o.nodes[caller.Node]; h != nil {
		h.hint, h.probed, h.agent.called = caller.Address, o.Clock.Now(), true
	}
}

// ProbedBy returns when a node last probed this one.
func (o *Observer) ProbedBy(id cluster.NodeID) time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.history(id).probed
}

// AgentAddress returns where a node's agent is to be called.
func (o *Observer) AgentAddress(n cluster.Node) cluster.Address {
	o.mu.Lock()
	defer o.mu.Unlock()
	if h := o.nodes[n.ID]; h != nil && !h.foundAt.IsZero() && h.agent.silence.Since.IsZero() {
		return h.foundAt
	}
	return n.Address
}

// Member returns a client of a node's member, where that now listens.
func (o *Observer) Member(n cluster.Node) *etcd.Client {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.Members.At(o.history(n.ID).etcdAddress(n))
}

// Acknowledged returns a log index that each member is known to have on disk.
func (o *Observer) Acknowledged() map[cluster.MemberID]uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	indexes := map[cluster.MemberID]uint64{}
	for _, h := range o.nodes {
		if h.marks.durable != 0 {
			indexes[h.member] = h.marks.durable
		}
	}
	return indexes
}
