package plan

import (
	"slices"

	"quorate.dev/quorate/internal/core/cluster"
)

// etcd has no member that never leads, and an arbiter must be able to win when its
// log is the longest. So leadership is moved afterwards, as it is off a cordoned node.

func (v *view) arbiter(n *cluster.Node) bool { return v.agent(n) != nil && v.agent(n).Marks.Arbiter }

// successors returns the voters that could lead instead of n, best first. One that
// is due for nothing goes first, so that a roll moves leadership only once.
func (v *view) successors(n *cluster.Node) []*cluster.Node {
	fit := filter(without(v.voters(), n), func(m *cluster.Node) bool {
		return v.following(m) && v.agent(m) != nil && m.Removing == "" && !v.held(m)
	})
	return prefer(fit, v.reliable, func(m *cluster.Node) bool { return m.Leaving == "" && !m.Bootstrap },
		func(m *cluster.Node) bool { return v.restartReason(m) == "" })
}

// successor returns the voter that should lead instead of n, or nil.
func (v *view) successor(n *cluster.Node) *cluster.Node {
	fit := v.successors(n)
	// A silent coordinator's successor acts by itself, so every candidate must name
	// the same one; and the first level gives no weight to these.
	if !slices.ContainsFunc(fit, func(m *cluster.Node) bool { return v.below(m, cluster.SecondLevel) }) {
		fit = prefer(fit, not(cordoned), not(v.arbiter))
	}
	for _, m := range prefer(fit, v.canCoordinate, not(v.misaddressed)) {
		return m
	}
	return nil
}

// stepAside moves leadership off a node, or returns nil if it does not lead or
// is the only voter.
func (v *view) stepAside(n *cluster.Node) *Decision {
	if !v.leads(n) || len(v.voters()) == 1 {
		return nil
	}
	to := v.successor(n)
	if to == nil {
		return wait("waiting for a voter with a running agent to take over leadership from %s", n.Name).yielding(true)
	}
	return v.act(Action{Kind: MoveLeader, Member: to.Member}, "move leadership from %s to %s", n.Name, to.Name).yielding(v.overdue(addPatience))
}

// relieveLeader moves leadership from a cordoned node to any other, and from an
// arbiter to a full voter. Nothing depends on it, so it waits in silence for one
// that is sound in every way.
func (v *view) relieveLeader() *Decision {
	from := v.leader
	if !cordoned(from) && !v.arbiter(from) || v.justCordoned(from) {
		return nil
	}
	why, fit := "is cordoned", filter(v.successors(from), not(cordoned))
	if !cordoned(from) {
		why, fit = "is an arbiter", filter(fit, not(v.arbiter))
	}
	for _, to := range prefer(filter(fit, v.fitToLead), not(v.arbiter)) {
		return v.act(Action{Kind: MoveLeader, Member: to.Member}, "move leadership from %s to %s: %[1]s %[3]s", from.Name, to.Name, why)
	}
	return nil
}

func (v *view) fitToLead(n *cluster.Node) bool {
	return v.reliable(n) && v.canCoordinate(n) && n.Leaving == "" && v.lag(n) <= maxLag &&
		!v.misaddressed(n) && !v.flapping(n) && !v.lost(n) && v.corrupt(n) == "" && v.causeOn(n) == nil
}
