package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
)

const (
	// MaxLearners is the --max-learners of every member from etcd 3.6 on. etcd
	// exempts only a cluster of one voter from a 5 s wait before each add, so
	// growth is quickest when every learner is added before any is promoted.
	MaxLearners = v1alpha1.MaxVoters - 1
	// bootstrapVoters is how many voters relieve a bootstrap member, unless the spec says.
	bootstrapVoters = 3
	// addPatience outlasts etcd's 5 s wait.
	addPatience = 10 * time.Second
	// learnerPatience is how long a learner may be absent.
	learnerPatience = 15 * time.Second
)

// counts reports whether a node can fill one of the wanted seats.
func counts(n *cluster.Node) bool { return n.Leaving == "" && !n.Bootstrap && !n.Agentless }

func (v *view) wanted() int {
	if v.rec.Spec.Voters != nil {
		return min(max(int(*v.rec.Spec.Voters), len(v.nodes(tied))), v1alpha1.MaxVoters)
	}
	return min(len(v.nodes(counts)), v1alpha1.MaxVoters)
}

// countedVoters returns the voters that fill the wanted seats.
func (v *view) countedVoters() []*cluster.Node {
	return filter(v.voters(), func(n *cluster.Node) bool { return counts(n) && n.Removing == "" })
}

func (v *view) short() int { return v.wanted() - len(v.countedVoters()) }

// ownLearners returns the learners on their way to a seat.
func (v *view) ownLearners() []*cluster.Node {
	return filter(v.learners(), func(n *cluster.Node) bool { return counts(n) && n.Removing == "" })
}

func (v *view) spares() []*cluster.Node {
	spares := v.nodes(func(n *cluster.Node) bool { return n.Member == 0 && counts(n) })
	return prefer(spares, func(n *cluster.Node) bool { return n.Setback == nil }, tied, func(n *cluster.Node) bool { return n.Rebuild })
}

// candidates returns the spares that could be added now, best first.
func (v *view) candidates() []*cluster.Node {
	return filter(v.spares(), func(n *cluster.Node) bool { return v.unready(n) == nil })
}

// unready says why a spare cannot be added now, or returns nil.
func (v *view) unready(n *cluster.Node) *Decision {
	a := v.agent(n)
	switch {
	case a == nil && v.since(v.sighting(n).AgentSilence.Since) < v.damping():
		return wait("waiting for the agent on %s", n.Name)
	case a == nil:
		return remark("%s is absent: its agent does not answer; start it, or run `quorate remove %[1]s`", n.Name)
	case v.diskWait(n).Fault != "":
		return stuck("%s cannot join: %s", n.Name, v.diskWait(n).Message)
	case v.cramped(n) != "":
		return stuck("%s cannot join: %s", n.Name, v.cramped(n))
	case a.Trouble != "":
		return stuck("%s cannot join: %s", n.Name, a.Trouble)
	case v.firstRevision(n) == 0 && a.Unprepared != "":
		return stuck("%s cannot join: %s", n.Name, a.Unprepared)
	case v.firstRevision(n) == 0 || a.Trust != v.rec.Trust.Generation || a.Address != n.Address:
		return wait("waiting for %s to get ready", n.Name)
	case n.Hold != "":
		return remark("%s is held for maintenance", n.Name)
	case v.resting(n) > 0:
		return wait("%s is tried again in %s: %s", n.Name, rounded(v.resting(n)), n.Setback.Cause)
	}
	return nil
}

// firstRevision returns the revision with which a new member starts, or zero if
// its node can run none. An unproven target is second choice, because a new
// member has nothing to fall back on.
func (v *view) firstRevision(n *cluster.Node) int64 {
	a := v.agent(n)
	if a == nil {
		return v.good().Number
	}
	for _, r := range []*cluster.Revision{v.good(), v.target()} {
		if slices.Contains(a.Prepared, r.Number) && (r.Number == v.rec.Target || !v.upgraded(r)) {
			return r.Number
		}
	}
	return 0
}

// learnerLimit is the lowest limit with which any member runs or may restart.
func (v *view) learnerLimit() int {
	revisions := []*cluster.Revision{v.target(), v.good()}
	for _, n := range v.members() {
		if n.Unmanaged {
			return 1
		}
		revisions = append(revisions, v.rec.Revision(n.Revision))
	}
	if slices.ContainsFunc(revisions, func(r *cluster.Revision) bool { return r == nil || r.Version.Minor < 6 }) {
		return 1
	}
	return MaxLearners
}

// adding reports whether another learner is wanted and allowed.
func (v *view) adding() bool {
	return v.short() > len(v.ownLearners()) && len(v.learners()) < v.learnerLimit()
}

func (v *view) addLearner() *Decision {
	if !v.adding() || len(v.spares()) == 0 {
		return nil
	}
	// Learners that start together can take ten times as long as in turn.
	for _, n := range filter(v.ownLearners(), not(v.following)) {
		return v.awaitLearner(n)
	}
	if len(v.candidates()) == 0 {
		return v.unready(prefer(v.spares(), func(n *cluster.Node) bool { return v.unready(n).Due })[0])
	}
	n := v.candidates()[0]
	if dead := v.blockingAdd(); len(dead) > 0 {
		return wait("etcd takes no new member such as %s now: %s", n.Name, v.blame(dead))
	}
	reason := fmt.Sprintf("the cluster has %d of %d voters", len(v.countedVoters()), v.wanted())
	if n.Rebuild {
		reason = "its member is being rebuilt"
	}
	return v.edit().begin(cluster.Step{Kind: cluster.StepAdd, PeerURL: v.peerURL(n), Reason: reason}, n).write()
}

// blockingAdd returns the voters whose absence makes etcd refuse an add. It
// counts a frozen voter as connected.
func (v *view) blockingAdd() []*cluster.Node {
	voters := v.voters()
	dead := filter(voters, func(n *cluster.Node) bool { return v.etcd(n) == nil && v.sighting(n).EtcdSilence.Refused })
	if len(voters) == 1 || len(voters)-len(dead) >= cluster.Quorum(len(voters)+1) {
		return nil
	}
	return dead
}

// carryOnAdd may give up an add that etcd has not made. If a paused coordinator
// makes it later, the result is a learner, which syncRecord finds and which costs
// no quorum.
func (v *view) carryOnAdd(n *cluster.Node) *Decision {
	switch {
	case v.unready(n) != nil && !v.unready(n).Due:
		return v.putOff("%s", v.unready(n).Says)
	case !v.adding() || v.peerURL(n) != v.rec.Step.PeerURL:
		return v.putOff("%s is no longer wanted at %s", n.Name, v.rec.Step.PeerURL)
	case len(v.blockingAdd()) > 0:
		return v.putOff("%s", v.blame(v.blockingAdd()))
	}
	d := v.act(Action{Kind: AddLearner, PeerURL: v.rec.Step.PeerURL}, "%s", v.describe(v.rec.Step))
	shaky := filter(v.voters(), not(v.following))
	if len(shaky) > 0 && v.overdue(addPatience) {
		d.Says = fmt.Sprintf("etcd takes no new member such as %s now: %s", n.Name, v.blame(shaky))
	} else if len(v.voters()) > 1 && v.overdue(time.Second) {
		d.Says = fmt.Sprintf("add %s as a learner, once etcd's voters have been connected for 5s", n.Name)
	}
	return d.yielding(v.overdue(addPatience) || slices.ContainsFunc(v.voters(), v.lost))
}

// awaitLearner says where a learner stands. It nudges the log, because a
// learner that catches up by snapshot hangs until another entry arrives.
func (v *view) awaitLearner(n *cluster.Node) *Decision {
	health, why := v.health(n)
	if health != v1alpha1.Starting {
		return wait("learner %s is absent, and will be withdrawn if it stays so: %s", n.Name, why)
	}
	d := v.act(Action{Kind: Nudge}, "waiting for learner %s, which is %s", n.Name, why)
	if v.since(n.Since).Abs() < 250*time.Millisecond {
		d.Action, d.Announced = nil, v.starts(n)
	}
	return d
}

// nudging adds the nudge that a learner needs to whatever else is waited for.
func (v *view) nudging(d *Decision) *Decision {
	for _, n := range filter(v.ownLearners(), not(v.following)) {
		if nudge := v.awaitLearner(n); d.Record == nil && d.Action == nil && nudge.Action != nil {
			d.By, d.Action = nudge.By, nudge.Action
		}
	}
	return d
}

func (v *view) promoteLearner() *Decision {
	var waiting *Decision
	for _, n := range filter(v.learners(), v.promotable) {
		switch {
		case !v.reliable(n) || !v.obs.List.ByID(n.Member).Started():
			waiting = v.awaitLearner(n)
		case len(v.voters()) == 1 && v.adding() && v.moreComing():
			return nil
		case !v.holdsWithout(append(v.voters(), n), nil):
			return wait("cannot promote %s yet: %s", n.Name, v.blame(filter(v.voters(), not(v.reliable))))
		default:
			return v.edit().begin(cluster.Step{Kind: cluster.StepPromote, Reason: "it has caught up"}, n).write()
		}
	}
	return waiting
}

// moreComing reports whether another learner will be added in a moment, which
// it could not for 5 s after a promotion.
func (v *view) moreComing() bool {
	if slices.ContainsFunc(v.ownLearners(), func(n *cluster.Node) bool { return !v.following(n) && v.since(n.Since).Abs() > v.damping() }) {
		return false
	}
	return slices.ContainsFunc(v.spares(), func(n *cluster.Node) bool {
		d := v.unready(n)
		return d == nil || d.Due && n.Setback == nil && v.since(n.Since).Abs() < v.damping()
	})
}

func (v *view) promotable(n *cluster.Node) bool {
	if n.Removing != "" || n.Leaving != "" || v.lost(n) {
		return false
	}
	if n.Agentless {
		return len(v.voters()) < v1alpha1.MaxVoters && (v.rec.Spec.Voters == nil || len(v.voters()) < v.wanted())
	}
	return v.short() > 0
}

// carryOnPromote cancels a promotion only by removing the learner: as long as
// it exists, a paused coordinator could still promote it.
func (v *view) carryOnPromote(n *cluster.Node) *Decision {
	ready := v.reliable(n) && v.holdsWithout(append(v.voters(), n), nil)
	failed := v.unhealthy(n) || !ready && v.overdue(learnerPatience)
	switch {
	case n.Leaving != "":
		return v.beginRemoval(v.edit(), n, n.Leaving).write()
	case v.lost(n) || failed && v.witnessed(v.damping()) == v.damping():
		const why = "it failed while it was being promoted"
		return v.beginRemoval(v.edit().setBack(n, why), n, why).write()
	case !ready:
		return wait("waiting to see %s and the voters alive before promoting it", n.Name)
	}
	return v.act(Action{Kind: PromoteLearner, Member: n.Member}, "%s", v.describe(v.rec.Step))
}

func trimScheme(url string) string {
	return strings.TrimPrefix(strings.TrimPrefix(url, "https://"), "http://")
}
