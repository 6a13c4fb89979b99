package plan

import (
	"fmt"
	"slices"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
)

// ActWithin is how long after its observation began a node may still act on a
// decision, under the default timers. A node that has been silent for longer is
// therefore not about to act on an old record.
const ActWithin = 3 * time.Second

// FreshFor returns how long after it began an observation may be acted on.
//
// A coordinator of the first level waits for no more than ActWithin, whatever the
// timers. So that is the limit while there is one, and for a node that is due to
// disrupt its own member while a silent voter could be one.
func FreshFor(rec *cluster.Record, obs *cluster.Observation) time.Duration {
	ownStep := rec.Step != nil && rec.Step.Node == obs.Self
	for i := range rec.Nodes {
		n := &rec.Nodes[i]
		a := obs.Nodes[n.ID].Agent
		if n.Votes() && !n.Agentless && (a == nil && ownStep || a != nil && a.Level < cluster.SecondLevel) {
			return ActWithin
		}
	}
	return rec.Stretch(ActWithin)
}

// mayStillAct reports whether a silent agent could be about to act on an old
// record, whose timers may be those of any revision.
func (v *view) mayStillAct(n *cluster.Node) bool {
	var longest time.Duration
	for i := range v.rec.Revisions {
		longest = max(longest, v.rec.Revisions[i].Config.ElectionTimeoutOrDefault())
	}
	return v.since(v.sighting(n).AgentSilence.Since) <= cluster.Stretch(ActWithin, longest)
}

// maxLag is how many log entries a member may trail and still be caught up.
// etcd refuses proposals from a member that trails by 5,000.
const maxLag = 1000

// lag returns how many of the leader's committed entries a member has not applied.
func (v *view) lag(n *cluster.Node) int64 {
	if s := v.etcd(n); s != nil && v.leader != nil {
		return int64(v.leading().Committed - min(s.Applied, v.leading().Committed))
	}
	return 0
}

// following reports whether the member answered this round's probe in step
// with the leader.
func (v *view) following(n *cluster.Node) bool {
	s := v.etcd(n)
	if s == nil || v.leader == nil || s.Leader != v.leader.Member {
		return false
	}
	if n.Learner {
		return v.lag(n) <= maxLag
	}
	return v.sighting(n).Serving
}

// reliable reports whether a member can be counted on for the length of a step:
// it follows the leader, and nothing is about to stop it.
func (v *view) reliable(n *cluster.Node) bool {
	if !v.following(n) {
		return false
	}
	a := v.agent(n)
	switch {
	case n.Agentless:
		return true
	case a == nil:
		return !v.mayStillAct(n)
	case a.Record != v.rec.Position() || a.Fence != "" || v.busy(n) || v.changingHands(n):
		return false
	}
	if k := v.keeper(n); k != nil && (!n.Unmanaged || k.Run != 0) {
		return k.State == cluster.KeeperRunning && k.Run >= a.Duty.Run
	}
	return !v.restarting(n)
}

// busy reports whether the node is at work on a defragmentation or a snapshot.
func (v *view) busy(n *cluster.Node) bool {
	a := v.agent(n)
	return a != nil && a.Task.Step != 0 && !a.Task.Done
}

// restarting reports whether the node has taken a restart that has not ended.
func (v *view) restarting(n *cluster.Node) bool {
	a := v.agent(n)
	return a != nil && n.Member != 0 && a.Duty.Member == n.Member && a.Duty.Run > n.Run
}

func removing(n *cluster.Node) bool { return n.Removing != "" }

// holdsWithout reports whether the given voters keep a quorum while one of them,
// or none, is stopped. A paused coordinator may carry out any recorded removal
// at any moment, so that must hold with and without those being removed.
func (v *view) holdsWithout(voters []*cluster.Node, stopped *cluster.Node) bool {
	return v.reliableQuorum(voters, stopped) && v.reliableQuorum(filter(voters, not(removing)), stopped)
}

func (v *view) reliableQuorum(voters []*cluster.Node, stopped *cluster.Node) bool {
	up := filter(voters, func(n *cluster.Node) bool { return (stopped == nil || n.ID != stopped.ID) && v.reliable(n) })
	return len(up) >= cluster.Quorum(len(voters))
}

// removable reports whether the quorum survives the removal of a node's member.
func (v *view) removable(n *cluster.Node) bool {
	return v.holdsWithout(without(v.voters(), n), nil)
}

// small reports whether the cluster has, and is meant to have, too few voters
// to stop one and keep serving.
func (v *view) small() bool {
	growing := v.short() > 0 && len(v.candidates())+len(v.ownLearners()) > 0
	return len(v.voters()) <= 2 && !growing && !slices.ContainsFunc(v.voters(), removing)
}

// cannotStop says why a node's member may not be stopped now, or returns
// nothing. A repair needs only the quorum to hold; other work also waits for
// every other voter, and for their cordons. In a small cluster the pause is the
// price of any change.
func (v *view) cannotStop(n *cluster.Node, repair bool) string {
	shaky := filter(without(v.voters(), n), not(v.reliable))
	// One missed probe does not make a member that is down already.
	health, _ := v.health(n)
	out := !v.following(n) && (health == v1alpha1.Unhealthy || health == v1alpha1.Starting)
	switch {
	case n.Learner:
		return ""
	case !repair && !out && v.cordonHolds(n) != "":
		return v.cordonHolds(n)
	case len(shaky) == 0 && v.small():
		return ""
	case v.holdsWithout(v.voters(), n) && (len(shaky) == 0 || repair || out):
		return ""
	case v.leftBehind(n) && v.reliableQuorum(v.voters(), n): // A recorded removal may wait for this very member.
		return ""
	case len(shaky) == 0:
		return "the cluster has too few voters until its membership has settled"
	}
	return v.blame(shaky)
}

// blame names the voters that hold up a step.
func (v *view) blame(shaky []*cluster.Node) string {
	if len(shaky) == 0 {
		return "it is the last voter"
	}
	down := filter(shaky, v.unhealthy)
	for _, n := range down {
		if p := v.causeOn(n); p != nil {
			return n.Name + " is down: " + p.message
		}
	}
	switch len(down) {
	case 0:
		return "waiting for " + names(shaky) + " to be ready"
	case 1:
		return fmt.Sprintf("%s is down; bring it back, or run `quorate remove %s`", down[0].Name, down[0].Name)
	}
	return names(down) + " are down; bring them back, or remove them with `quorate remove`"
}
