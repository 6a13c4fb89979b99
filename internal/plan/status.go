package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/cluster"
)

// NothingToDo is what comes next when the planner is idle.
const NothingToDo = "nothing to do"

// Status describes the cluster. Its conditions carry the time of the
// observation; whoever remembers earlier ones may put in when they changed.
func Status(rec *cluster.Record, obs *cluster.Observation) v1alpha1.Status {
	v := newView(rec, obs)
	next := v.next()
	worst := v.worstProblem(next)
	status := v1alpha1.Status{
		ClusterID: rec.Epoch.Cluster.String(), Epoch: rec.Epoch.Number, Revision: rec.Target,
		ObservedAt: metav1.NewTime(obs.At), Conditions: v.conditions(next, worst), Next: advised(next, worst),
		FailedRevision: rec.Revisions[len(rec.Revisions)-1].Failed,
	}
	for _, n := range v.all {
		m := v.member(n)
		if failed := status.FailedRevision; failed != nil && failed.Node == n.Name {
			m.FailedRevision = failed
		}
		status.Members = append(status.Members, m)
	}
	slices.SortStableFunc(status.Members, func(a, b v1alpha1.MemberStatus) int { return cmp.Compare(a.Name, b.Name) })
	status.Backup, _ = v.backups()
	if step := rec.Step; step != nil {
		status.Step = &v1alpha1.StepStatus{Number: step.Number, Kind: string(step.Kind), Node: v.name(step.Node), Reason: step.Reason, Since: metav1.NewTime(step.Began)}
	}
	return status
}

func (v *view) member(n *cluster.Node) v1alpha1.MemberStatus {
	health, why := v.health(n)
	if cause := v.causeOn(n); cause != nil {
		why = cause.message
	}
	m := v1alpha1.MemberStatus{
		Name: n.Name, Role: v1alpha1.Spare, Health: health, Message: cmp.Or(why, v.ailment(n)), Bootstrap: n.Bootstrap,
		ClientURL: n.Address.ClientURL(), PeerURL: n.Address.PeerURL(),
	}
	if a := v.agent(n); a != nil {
		m.AgentVersion = a.Version
	}
	if n.Member == 0 {
		return m
	}
	m.ID, m.Role, m.Leader = n.Member.String(), v1alpha1.Voter, v.leads(n) && v.quorum()
	m.Revision, m.TargetRevision, m.Version, m.Lag = n.Revision, v.rec.Target, v.version(n).String(), v.lag(n)
	if n.Learner {
		m.Role = v1alpha1.Learner
	}
	if k := v.keeper(n); k != nil && k.State == cluster.KeeperRunning {
		m.Revision = k.Revision
	}
	if s := v.etcd(n); s != nil {
		m.DBSize, m.DBSizeInUse = s.DBSize, s.DBSizeInUse
	}
	if n.Agentless && m.Message == "" {
		m.Message = "another tool added it, and no agent runs beside it"
	}
	return m
}

// Unplaced is the status of a node that has no cluster to describe.
func Unplaced(obs *cluster.Observation, reason, next string) v1alpha1.Status {
	v := &view{now: obs.At}
	status := v1alpha1.Status{ObservedAt: metav1.NewTime(obs.At), Members: []v1alpha1.MemberStatus{}, Next: next}
	for _, kind := range []string{v1alpha1.Available, v1alpha1.Progressing, v1alpha1.Degraded, v1alpha1.Upgradeable} {
		status.Conditions = append(status.Conditions, v.condition(kind, metav1.ConditionFalse, reason, "this node belongs to no cluster"))
	}
	return status
}

// Unobserved is the status of a cluster of which only the record is known.
func Unobserved(rec *cluster.Record, now time.Time, why string) v1alpha1.Status {
	status := Status(rec, &cluster.Observation{At: now})
	status.Next = why
	for i := range status.Conditions {
		c := &status.Conditions[i]
		c.Status, c.Reason, c.Message = metav1.ConditionUnknown, "NotObserved", "the members could not be asked"
	}
	for i := range status.Members {
		status.Members[i].Health, status.Members[i].Message = v1alpha1.Unknown, ""
	}
	return status
}

func (v *view) condition(kind string, status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: kind, Status: status, Reason: reason, Message: message, LastTransitionTime: metav1.NewTime(v.now)}
}

func (v *view) conditions(next *Decision, worst *problem) []metav1.Condition {
	return []metav1.Condition{v.available(), v.progressing(next), v.degraded(worst), v.upgradeable()}
}

func (v *view) available() metav1.Condition {
	voters := v.voters()
	answering := filter(voters, func(n *cluster.Node) bool { return v.etcd(n) != nil })
	healthy := filter(answering, not(v.unhealthy))
	count := fmt.Sprintf("%d of %d voters are healthy", len(healthy), len(voters))
	switch {
	case v.quorum():
		return v.condition(v1alpha1.Available, metav1.ConditionTrue, "QuorumHealthy", count)
	case v.obs.NoQuorumSince.IsZero() || slices.ContainsFunc(voters, func(n *cluster.Node) bool { return v.sighting(n).EtcdSilence.Local }):
		return v.condition(v1alpha1.Available, metav1.ConditionUnknown, "NotObserved", "the members could not be asked")
	case len(answering) < cluster.Quorum(len(voters)):
		return v.condition(v1alpha1.Available, metav1.ConditionFalse, "NoQuorum",
			fmt.Sprintf("%d of %d voters answer, and a quorum is %d", len(answering), len(voters), cluster.Quorum(len(voters))))
	case v.since(v.obs.NoQuorumSince) < unhealthyAfter:
		return v.condition(v1alpha1.Available, metav1.ConditionUnknown, "Electing", "the voters answer, and are electing a leader")
	}
	return v.condition(v1alpha1.Available, metav1.ConditionFalse, "NoLeader", "the voters answer, but have no leader")
}

func (v *view) progressing(next *Decision) metav1.Condition {
	switch {
	case v.rec.Step != nil:
		return v.condition(v1alpha1.Progressing, metav1.ConditionTrue, "StepInFlight", v.describe(v.rec.Step))
	case next.Due:
		return v.condition(v1alpha1.Progressing, metav1.ConditionTrue, "StepDue", next.Says)
	case v.rec.Spec.Paused:
		return v.condition(v1alpha1.Progressing, metav1.ConditionFalse, "Paused", next.Says)
	}
	return v.condition(v1alpha1.Progressing, metav1.ConditionFalse, "Idle", "no step is under way or due")
}

func (v *view) degraded(p *problem) metav1.Condition {
	if p == nil {
		return v.condition(v1alpha1.Degraded, metav1.ConditionFalse, "AsExpected", "nothing is wrong")
	}
	return v.condition(v1alpha1.Degraded, metav1.ConditionTrue, p.reason, p.message)
}

func (v *view) upgradeable() metav1.Condition {
	voters := v.voters()
	up := filter(voters, v.following)
	switch {
	case !v.quorum():
		return v.condition(v1alpha1.Upgradeable, metav1.ConditionFalse, "NoQuorum", "no quorum serves")
	case v.rec.Step != nil:
		return v.condition(v1alpha1.Upgradeable, metav1.ConditionFalse, "StepInFlight", v.describe(v.rec.Step))
	case len(voters) == 1:
		return v.condition(v1alpha1.Upgradeable, metav1.ConditionTrue, "OnlyVoter", "there is one voter, so etcd stops whenever its node does")
	case len(filter(up, not(doomed))) <= cluster.Quorum(len(voters)):
		return v.condition(v1alpha1.Upgradeable, metav1.ConditionFalse, "QuorumAtRisk",
			fmt.Sprintf("the quorum needs all %d voters that serve", len(up)))
	}
	return v.condition(v1alpha1.Upgradeable, metav1.ConditionTrue, "QuorumSafe", "any one node can go down")
}
