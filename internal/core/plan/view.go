package plan

import (
	"slices"
	"strings"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
)

// view is a record and an observation, read together.
type view struct {
	rec *cluster.Record
	obs *cluster.Observation
	now time.Time
	// leader is nil unless the leader answered.
	leader *cluster.Node
	// Almost every rule asks for these. Lists of nodes share their memory, so
	// none is ever changed in place.
	all, allMembers, allVoters []*cluster.Node
	// answers has an entry for each of all.
	answers []answers
	dissent dissent
}

// answers is the part of a sighting that is read hundreds of times in a decision.
type answers struct {
	agent *cluster.Report
	etcd  *cluster.EtcdStatus
}

func newView(rec *cluster.Record, obs *cluster.Observation) *view {
	v := &view{rec: rec, obs: obs, now: obs.At, leader: Leader(rec, obs)}
	v.all, v.answers = make([]*cluster.Node, len(rec.Nodes)), make([]answers, len(rec.Nodes))
	for i := range rec.Nodes {
		s := obs.Nodes[rec.Nodes[i].ID]
		v.all[i], v.answers[i] = &rec.Nodes[i], answers{s.Agent, s.Etcd}
	}
	v.allMembers = slices.Clip(v.nodes(func(n *cluster.Node) bool { return n.Member != 0 }))
	v.allVoters = slices.Clip(v.nodes((*cluster.Node).Votes))
	return v
}

// Leader returns the node whose member leads, and whose agent therefore
// coordinates; or nil.
func Leader(rec *cluster.Record, obs *cluster.Observation) (leader *cluster.Node) {
	var term uint64
	for i := range rec.Nodes {
		n := &rec.Nodes[i]
		if s := obs.Nodes[n.ID].Etcd; n.Member != 0 && isOwn(rec, n, s) && s.Leader == n.Member && (leader == nil || s.Term > term) {
			leader, term = n, s.Term
		}
	}
	return leader
}

// isOwn reports whether an answer came from the node's member, and not from
// whatever else is at its address.
func isOwn(rec *cluster.Record, n *cluster.Node, s *cluster.EtcdStatus) bool {
	return s != nil && s.Member == n.Member && s.Cluster == rec.Epoch.Cluster
}

func (v *view) leaderID() cluster.NodeID {
	if v.leader == nil {
		return ""
	}
	return v.leader.ID
}

// leading returns the leader's answer, which is empty while there is no leader.
func (v *view) leading() *cluster.EtcdStatus {
	if v.leader == nil {
		return new(cluster.EtcdStatus)
	}
	return v.etcd(v.leader)
}

func (v *view) leads(n *cluster.Node) bool { return v.leaderID() == n.ID }

func (v *view) sighting(n *cluster.Node) cluster.Sighting { return v.obs.Nodes[n.ID] }

func (v *view) answersOf(n *cluster.Node) answers {
	for i, m := range v.all {
		if m == n {
			return v.answers[i]
		}
	}
	s := v.sighting(n) // The node is an edit's copy.
	return answers{s.Agent, s.Etcd}
}

// etcd returns the answer of the node's member, or nil.
func (v *view) etcd(n *cluster.Node) *cluster.EtcdStatus {
	if s := v.answersOf(n).etcd; isOwn(v.rec, n, s) {
		return s
	}
	return nil
}

// agent returns the report of the node's agent, or nil.
func (v *view) agent(n *cluster.Node) *cluster.Report { return v.answersOf(n).agent }

// keeper returns what the node's keeper says of the node's present member, or nil.
func (v *view) keeper(n *cluster.Node) *cluster.KeeperStatus {
	if a := v.agent(n); a != nil && a.Keeper != nil && n.Member != 0 && a.Keeper.Member == n.Member {
		return a.Keeper
	}
	return nil
}

func (v *view) nodes(match func(*cluster.Node) bool) []*cluster.Node { return filter(v.all, match) }

func (v *view) members() []*cluster.Node { return v.allMembers }

func (v *view) voters() []*cluster.Node { return v.allVoters }

func (v *view) learners() []*cluster.Node {
	return v.nodes(func(n *cluster.Node) bool { return n.Member != 0 && n.Learner })
}

// stayingMembers returns the members that have an agent and are staying.
func (v *view) stayingMembers() []*cluster.Node {
	return v.nodes(func(n *cluster.Node) bool { return n.Member != 0 && !n.Agentless && n.Removing == "" })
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
func (v *view) overdue(limit time.Duration) bool {
	return v.since(v.rec.Step.Began).Abs() > v.rec.Stretch(limit)
}

func (v *view) target() *cluster.Revision { return v.rec.Revision(v.rec.Target) }

func (v *view) good() *cluster.Revision { return v.rec.Good() }

func (v *view) alarms(kind cluster.AlarmKind) []cluster.Alarm {
	if len(v.leading().Alarms) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(v.leading().Alarms), func(a cluster.Alarm) bool { return a.Kind != kind })
}

// filter allocates nothing if the nodes that match come first, as all or none do
// in a cluster at rest.
func filter(nodes []*cluster.Node, match func(*cluster.Node) bool) []*cluster.Node {
	kept := nodes[:0:0]
	for i, n := range nodes {
		switch {
		case !match(n):
		case len(kept) == i:
			kept = nodes[: i+1 : i+1]
		default:
			kept = append(slices.Grow(kept, len(nodes)-i), n)
		}
	}
	return kept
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
	slices.Sort(list) // The record has them in the order in which they joined.
	return inWords(list)
}

// inWords joins a list as a sentence would.
func inWords(list []string) string {
	if len(list) < 2 {
		return strings.Join(list, "")
	}
	return strings.Join(list[:len(list)-1], ", ") + " and " + list[len(list)-1]
}

func rounded(d time.Duration) time.Duration { return (d + time.Second - 1).Truncate(time.Second) }
