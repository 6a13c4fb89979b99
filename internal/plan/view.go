package plan

import (
	"slices"
	"strings"
	"time"

	"quorate.dev/quorate/internal/cluster"
)

// view is a record and an observation, read together.
type view struct {
	rec *cluster.Record
	obs *cluster.Observation
	now time.Time
	// leader is nil unless the leader answered.
	leader *cluster.Node
	// allMembers and allVoters are asked for by almost every rule.
	allMembers, allVoters []*cluster.Node
}

func newView(rec *cluster.Record, obs *cluster.Observation) *view {
	v := &view{rec: rec, obs: obs, now: obs.At}
	v.allMembers = slices.Clip(v.nodes(func(n *cluster.Node) bool { return n.Member != 0 }))
	v.allVoters = slices.Clip(v.nodes((*cluster.Node).Votes))
	for _, n := range v.members() {
		if s := v.etcd(n); s != nil && s.Leader == n.Member && (v.leader == nil || s.Term > v.etcd(v.leader).Term) {
			v.leader = n
		}
	}
	return v
}

// Leader returns the node whose member leads, and whose agent therefore
// coordinates; or nil.
func Leader(rec *cluster.Record, obs *cluster.Observation) *cluster.Node {
	return newView(rec, obs).leader
}

func (v *view) leaderID() cluster.NodeID {
	if v.leader == nil {
		return ""
	}
	return v.leader.ID
}

func (v *view) leads(n *cluster.Node) bool { return v.leaderID() == n.ID }

func (v *view) sighting(n *cluster.Node) cluster.Sighting { return v.obs.Nodes[n.ID] }

// etcd returns the answer of the node's member, or nil. Whatever else answers
// at its address is not its member.
func (v *view) etcd(n *cluster.Node) *cluster.EtcdStatus {
	if s := v.sighting(n).Etcd; s != nil && s.Member == n.Member && s.Cluster == v.rec.Epoch.Cluster {
		return s
	}
	return nil
}

// agent returns the report of the node's agent, or nil.
func (v *view) agent(n *cluster.Node) *cluster.Report { return v.sighting(n).Agent }

// keeper returns what the node's keeper says of the node's present member, or nil.
func (v *view) keeper(n *cluster.Node) *cluster.KeeperStatus {
	if a := v.agent(n); a != nil && a.Keeper != nil && n.Member != 0 && a.Keeper.Member == n.Member {
		return a.Keeper
	}
	return nil
}

func (v *view) nodes(match func(*cluster.Node) bool) []*cluster.Node {
	var nodes []*cluster.Node
	for i := range v.rec.Nodes {
		if n := &v.rec.Nodes[i]; match(n) {
			nodes = append(slices.Grow(nodes, len(v.rec.Nodes)-i), n)
		}
	}
	return nodes
}

func (v *view) members() []*cluster.Node { return v.allMembers }

func (v *view) voters() []*cluster.Node { return v.allVoters }

func (v *view) learners() []*cluster.Node {
	return v.nodes(func(n *cluster.Node) bool { return n.Member != 0 && n.Learner })
}

// tended returns the members that have an agent and are staying.
func (v *view) tended() []*cluster.Node {
	return v.nodes(func(n *cluster.Node) bool { return n.Member != 0 && !n.Agentless && n.Doomed == "" })
}

func (v *view) name(id cluster.NodeID) string {
	if n := v.rec.Node(id); n != nil {
		return n.Name
	}
	return string(id)
}

// since returns the time that has passed, or zero for the zero time.
func (v *view) since(t time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	return v.now.Sub(t)
}

// overdue reports whether the step in flight began longer ago than the limit.
// Another node's clock may have stamped it, so it is overdue in the future too.
func (v *view) overdue(limit time.Duration) bool { return v.since(v.rec.Step.Began).Abs() > limit }

func (v *view) target() *cluster.Revision { return v.rec.Revision(v.rec.Target) }

func (v *view) good() *cluster.Revision { return v.rec.Good() }

func (v *view) alarms(kind cluster.AlarmKind) []cluster.Alarm {
	if v.leader == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(v.etcd(v.leader).Alarms), func(a cluster.Alarm) bool { return a.Kind != kind })
}

func filter(nodes []*cluster.Node, match func(*cluster.Node) bool) []*cluster.Node {
	return slices.DeleteFunc(slices.Clone(nodes), not(match))
}

func not(match func(*cluster.Node) bool) func(*cluster.Node) bool {
	return func(n *cluster.Node) bool { return !match(n) }
}

func without(nodes []*cluster.Node, n *cluster.Node) []*cluster.Node {
	return filter(nodes, func(m *cluster.Node) bool { return m.ID != n.ID })
}

// prefer orders nodes so that those that match come first. Earlier tests weigh more.
func prefer(nodes []*cluster.Node, tests ...func(*cluster.Node) bool) []*cluster.Node {
	for _, match := range slices.Backward(tests) {
		nodes = append(filter(nodes, match), filter(nodes, not(match))...)
	}
	return nodes
}

func names(nodes []*cluster.Node) string {
	list := make([]string, len(nodes))
	for i, n := range nodes {
		list[i] = n.Name
	}
	if len(list) < 2 {
		return strings.Join(list, "")
	}
	return strings.Join(list[:len(list)-1], ", ") + " and " + list[len(list)-1]
}

func rounded(d time.Duration) time.Duration { return (d + time.Second - 1).Truncate(time.Second) }
