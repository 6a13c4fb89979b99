package plan

import (
	"maps"
	"reflect"
	"slices"

	"quorate.dev/quorate/internal/core/cluster"
)

// Calm reports whether everything answers and agrees, nothing is wrong and nothing is due.
// Only then may a node watch its neighbours in place of everyone.
func Calm(rec *cluster.Record, obs *cluster.Observation) bool {
	v := newView(rec, obs)
	if rec.Step != nil || !v.quorum() || v.leader == nil {
		return false
	}
	astray := func(n *cluster.Node) bool {
		// An agent of the first level would wake no one for a fault of its neighbour.
		if a := v.agent(n); a == nil || a.Record != rec.Position() || a.Level < cluster.SecondLevel {
			return true
		}
		s := v.etcd(n)
		return n.Member != 0 && (s == nil || !v.sighting(n).Serving || s.Leader != v.leader.Member || s.Term != v.leading().Term)
	}
	if slices.ContainsFunc(v.all, astray) {
		return false
	}
	d := v.next()
	return !d.Due && !d.Stuck && d.Record == nil && d.Action == nil && len(v.problems(d)) == 0
}

// Neighbours returns the nodes whose agent and whose member a node watches. The record's
// nodes form a ring, so every agent and every member has a watcher on another machine.
func Neighbours(rec *cluster.Record, self cluster.NodeID) (agent, member cluster.NodeID) {
	at := slices.IndexFunc(rec.Nodes, func(n cluster.Node) bool { return n.ID == self })
	for i := len(rec.Nodes) - 1; i > 0; i-- {
		n := &rec.Nodes[(at+i)%len(rec.Nodes)]
		if agent = n.ID; n.Member != 0 {
			member = n.ID
		}
	}
	return agent, member
}

// StaysCalm reports whether a calm round would still be so with a sample's answers in it.
// It only says when to look again: no decision is ever taken from that mixture.
func StaysCalm(rec *cluster.Record, calm, sample *cluster.Observation) bool {
	mixed := *calm
	mixed.At, mixed.Nodes = sample.At, maps.Clone(calm.Nodes)
	agent, member := Neighbours(rec, calm.Self)
	beside := mixed.Nodes[agent]
	beside.Agent = sample.Nodes[agent].Agent
	mixed.Nodes[agent] = beside
	if member != "" {
		beside = mixed.Nodes[member]
		beside.Etcd = sample.Nodes[member].Etcd
		mixed.Nodes[member] = beside
	}
	mixed.Nodes[calm.Self] = sample.Nodes[calm.Self]
	return (sample.List == nil || reflect.DeepEqual(sample.List, calm.List)) && Calm(rec, &mixed)
}
