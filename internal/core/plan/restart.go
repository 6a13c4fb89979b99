package plan

import (
	"fmt"
	"slices"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
)

const (
	// RestartPatience is how long a restarted member may go without progress.
	RestartPatience = 30 * time.Second
	// crashLimit is how many crashes in a row condemn a new revision.
	crashLimit = 3
)

// Duty returns what a node's keeper should run, given what it was last told.
// A restart that the node has taken stands until the record shows it.
func Duty(n *cluster.Node, previous cluster.Duty) cluster.Duty {
	if n.Member != 0 && previous.Member == n.Member && previous.Run > n.Run {
		return previous
	}
	return cluster.Duty{Member: n.Member, Run: n.Run, Revision: n.Revision}
}

func restartDuty(rec *cluster.Record, n *cluster.Node, run, revision int64) cluster.Duty {
	duty := cluster.Duty{Member: n.Member, Run: run, Revision: revision}
	if n.Revision != revision && rec.Revision(n.Revision) != nil {
		duty.Fallback = n.Revision
	}
	return duty
}

// LostDuty returns the restart that a keeper has begun by orders that are now lost, if
// any. Orders from the record alone would restart its member again, with no check.
func LostDuty(rec *cluster.Record, n *cluster.Node, k *cluster.KeeperStatus) cluster.Duty {
	if n == nil || k == nil || k.Member != n.Member || k.Run <= n.Run || k.Run > rec.Steps {
		return cluster.Duty{}
	}
	revision := k.Revision
	if k.Reverted != nil && k.Reverted.Run == k.Run {
		revision = k.Reverted.Revision
	}
	if rec.Revision(revision) == nil {
		return cluster.Duty{}
	}
	return restartDuty(rec, n, k.Run, revision)
}

// restartReason says why a member is due for a restart, or returns nothing.
func (v *view) restartReason(n *cluster.Node) string {
	revision, run := n.Revision, n.Run
	if v.restarting(n) {
		revision, run = v.agent(n).Duty.Revision, v.agent(n).Duty.Run
	}
	k := v.keeper(n)
	switch {
	case n.Member == 0 || n.Agentless || n.Unmanaged && v.rec.Releasing != "":
		return ""
	case v.takeoverWaits(n):
		return ""
	case n.Unmanaged && !v.restarting(n):
		return "quorate takes over its etcd"
	case revision != v.rec.Target && v.target().Complete:
		return fmt.Sprintf("it runs revision %d, and the cluster %d", revision, v.rec.Target)
	case revision != v.rec.Target:
		return v.target().Reason
	case run < v.rec.RestartFrom && v.rotating():
		return "etcd reads its trusted CAs only at a start"
	case run < v.rec.Trust.RevokedFrom:
		return "only a restart ends the connections of a revoked certificate"
	case run < max(v.rec.RestartFrom, n.RestartFrom):
		return "a restart was asked for"
	case k != nil && k.State == cluster.KeeperRunning && k.Address != n.Address && !v.restarting(n):
		return "its node has moved"
	case k != nil && k.State == cluster.KeeperRunning && k.Revision != revision && k.Run == run && !v.restarting(n):
		return fmt.Sprintf("it still runs revision %d, which was undone", k.Revision)
	case k != nil && k.State == cluster.KeeperRunning && k.StalePod && !v.restarting(n):
		return "its pod still has the old image"
	case v.keeperDue(n):
		return "its keeper is frozen"
	}
	return ""
}

// undone reports whether the newest revision has failed.
func (v *view) undone() bool { return v.rec.Revisions[len(v.rec.Revisions)-1].Failed != nil }

// mending reports whether the restarts that are due are a repair: the undoing
// of a failed revision, or a change under NOSPACE.
func (v *view) mending() bool {
	ahead := func(n *cluster.Node) bool {
		return n.Revision > v.rec.Target || v.keeper(n) != nil && v.keeper(n).Revision > v.rec.Target
	}
	onFailed := func(n *cluster.Node) bool {
		return v.rec.Revision(n.Revision) != nil && v.rec.Revision(n.Revision).Failed != nil
	}
	return v.undone() && slices.ContainsFunc(v.stayingMembers(), ahead) || slices.ContainsFunc(v.stayingMembers(), onFailed) || len(v.alarms(cluster.NoSpace)) > 0
}

// leftBehind reports whether a member is down on a revision that the cluster has given up.
// Its restart stops nothing that serves, and replaces no data.
func (v *view) leftBehind(n *cluster.Node) bool {
	return v.undone() && v.unhealthy(n) && !v.following(n) && v.crashing(n) && v.keeper(n).Revision > v.rec.Target
}

// rollOut restarts the members that are due: those that are down first, since
// that costs nothing and may mend them, and the leader last.
func (v *view) rollOut() *Decision {
	if d := first(v, (*view).awaitRollback, (*view).awaitVerdict); d != nil {
		return d
	}
	due := filter(v.stayingMembers(), func(n *cluster.Node) bool { return v.restartReason(n) != "" })
	if len(due) == 0 {
		for _, n := range filter(v.stayingMembers(), v.restarting) {
			return v.awaitRestart(n)
		}
		if v.undone() { // A downgrade that failed on the first member leaves none to restart.
			return v.cancelDowngrade()
		}
		return nil
	}
	if d := first(v, (*view).obstructed, (*view).awaitPreparation, (*view).saveFirst, (*view).cancelDowngrade, (*view).downgradeFirst); d != nil {
		return d
	}
	if followers := filter(due, func(n *cluster.Node) bool { return (!v.leads(n) || v.flapping(n)) && v.agent(n) != nil }); len(followers) > 0 {
		due = followers
	}
	return firstToAct(prefer(due, not(v.following), v.flapping), func(n *cluster.Node) *Decision {
		if why := v.cannotRestart(n); why != "" {
			return wait("%s is due to restart, but %s", n.Name, why)
		}
		return v.edit().begin(cluster.Step{Kind: cluster.StepRestart, Revision: v.rec.Target, Reason: v.restartReason(n)}, n).write()
	})
}

// awaitPreparation stops nothing for a new revision until every member's node
// that answers has shown that it can run it.
func (v *view) awaitPreparation() *Decision {
	if v.target().Complete {
		return nil
	}
	for _, n := range v.stayingMembers() {
		switch a := v.agent(n); {
		case a == nil || slices.Contains(a.Prepared, v.rec.Target):
		case a.Unprepared == "" || a.Record != v.rec.Position():
			return wait("waiting for %s to prepare revision %d", n.Name, v.rec.Target)
		case v.good() == v.target():
			return stuck("%s cannot run revision %d: %s", n.Name, v.rec.Target, a.Unprepared)
		default:
			return v.fail(v.edit(), n, a.Unprepared).write()
		}
	}
	return nil
}

func (v *view) cannotRestart(n *cluster.Node) string {
	a := v.agent(n)
	switch {
	case a == nil:
		return fmt.Sprintf("its agent does not answer; start it, or run `quorate remove %s`", n.Name)
	case v.lost(n):
		return "it must be rebuilt first"
	case v.diskWait(n).Fault != "" && v.following(n):
		return "it would not start again: " + v.diskWait(n).Message
	case !slices.Contains(a.Prepared, v.rec.Target) && a.Unprepared != "":
		return a.Unprepared
	case !slices.Contains(a.Prepared, v.rec.Target) || a.Trust != v.rec.Trust.Generation:
		return "its node is not ready yet"
	case v.resting(n) > 0:
		return fmt.Sprintf("it waits for %s after a failure: %s", rounded(v.resting(n)), n.Setback.Cause)
	case v.obstacle(n) != "":
		return v.obstacle(n)
	case v.busy(n):
		return "it is still busy with an earlier step"
	case len(v.learners()) > v.learnerLimit():
		return "its etcd would not start beside so many learners"
	case len(v.ownLearners()) > 0 && v.following(n) && !n.Learner && !v.mending():
		return "a learner is joining"
	case v.unsteadyVoter(n) != "":
		return v.unsteadyVoter(n)
	}
	return v.cannotStop(n, v.mending())
}

// carryOnRestart is also how the node itself decides, from its own fresh
// probes, that it may go ahead.
func (v *view) carryOnRestart(n *cluster.Node) *Decision {
	step, a := v.rec.Step, v.agent(n)
	switch {
	case a == nil: // It may have stalled just after it took the restart on.
		return wait("waiting for the agent on %s, which is due to restart it", n.Name).yielding(v.overdue(RestartPatience) || n.Leaving != "")
	case step.Revision != v.rec.Target:
		return v.putOff("revision %d is no longer the target", step.Revision)
	case a.Duty.Run >= step.Number:
		return v.awaitRestart(n).yielding(v.overdue(RestartPatience) || v.lost(n) || n.Leaving != "")
	}
	if d := first(v, (*view).awaitRollback, (*view).awaitVerdict, (*view).obstructed); d != nil {
		return v.waitOrPutOff(n, d.Says)
	}
	if why := v.cannotRestart(n); why != "" {
		return v.waitOrPutOff(n, why)
	}
	if v.needsDowngrade() {
		return v.putOff("etcd's data must first be prepared for the downgrade")
	}
	if d := v.stepAside(n); d != nil {
		return d
	}
	d := actOn(n, Action{Kind: Restart, Duty: restartDuty(v.rec, n, step.Number, step.Revision)}, "%s", v.describe(step))
	d.Announced = true
	return d
}

// waitOrPutOff holds the slot through a moment's doubt, but not through an outage.
func (v *view) waitOrPutOff(n *cluster.Node, why string) *Decision {
	if v.overdue(unhealthyAfter) {
		return v.putOff("%s", why)
	}
	return wait("the %s of %s waits: %s", v.rec.Step.Kind, n.Name, why)
}

func (v *view) awaitRestart(n *cluster.Node) *Decision {
	if _, why := v.health(n); v.unhealthy(n) {
		return wait("waiting for %s to come back from its restart: %s", n.Name, why)
	}
	d := wait("waiting for %s to serve with revision %d", n.Name, v.agent(n).Duty.Revision)
	d.Announced = v.starts(n)
	return d
}

// starts reports whether a node's keeper has yet to say that the ordered etcd serves.
func (v *view) starts(n *cluster.Node) bool {
	k := v.keeper(n)
	return k != nil && (k.Run < v.agent(n).Duty.Run || k.State != cluster.KeeperRunning)
}

// syncRestarts ends each restart that a node has taken, in success or failure,
// whether or not its step still has the slot.
func (v *view) syncRestarts() *Decision {
	if d := v.judgeTarget(); d != nil {
		return d
	}
	for _, n := range v.members() {
		k := v.keeper(n)
		if k == nil || !v.restarting(n) {
			continue
		}
		duty := v.agent(n).Duty
		reverted := k.Reverted != nil && k.Reverted.Run == duty.Run
		serves := k.Run == duty.Run && k.Revision == duty.Revision && k.State == cluster.KeeperRunning && v.following(n)
		if !reverted && !serves {
			continue
		}
		e := v.edit()
		entry := e.Node(n.ID)
		entry.Run = duty.Run
		if e.Step != nil && e.Step.Number == duty.Run && e.Step.Kind != stepDefrag {
			e.Step = nil
		}
		switch {
		case reverted && duty.Revision == v.rec.Target && v.good() != v.target():
			return v.fail(e, n, k.Reverted.Cause).write()
		case reverted:
			cause := fmt.Sprintf("revision %d failed there: %s", duty.Revision, k.Reverted.Cause)
			return e.setBack(n, cause).warn("RestartFailed", n, "%s went back to revision %d: %s", n.Name, k.Revision, cause).write()
		default:
			entry.Revision, entry.Unmanaged, entry.Plaintext, entry.Setback = duty.Revision, false, false, nil
			return e.note("MemberRestarted", n, "%s serves with revision %d", n.Name, duty.Revision).write()
		}
	}
	return nil
}

// unreachable reports whether a restarted member runs, as its keeper sees it,
// but has not served anyone else.
func (v *view) unreachable(n *cluster.Node) bool {
	k := v.keeper(n)
	ranFor := v.agent(n).Time.Sub(k.Since)
	patience := v.rec.Stretch(RestartPatience)
	return v.restarting(n) && k.State == cluster.KeeperRunning && ranFor > patience && v.down(n) > patience
}
