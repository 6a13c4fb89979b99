package plan

import (
	"fmt"
	"slices"

	"quorate.dev/quorate/internal/cluster"
)

// problem is something that makes the cluster Degraded.
type problem struct {
	// reason is the condition's reason, and has an entry in the runbook.
	reason  string
	message string
	// advice is what a person can do. Status gives it as what comes next.
	advice string
}

// nodeCauses lists what can be wrong on one node, worst first. A cause explains
// more than the member's health does, so it is reported instead. Status puts the
// node's name before the message.
func nodeCauses() []func(*view, *cluster.Node) *problem {
	return []func(*view, *cluster.Node) *problem{}
}

// problems lists what can be wrong with the cluster, worst first.
func problems(next *Decision) []func(*view) *problem {
	return []func(*view) *problem{
		(*view).causeOnNode,
		(*view).unhealthyMembers,
		func(*view) *problem { return needsPerson(next) },
		(*view).raisedAlarm,
		(*view).ailingNode,
		func(v *view) *problem { return v.tooFewVoters(next) },
		(*view).quotaNearlyFull,
		(*view).failingBackups,
	}
}

// worstProblem returns nil if nothing is wrong.
func (v *view) worstProblem(next *Decision) *problem {
	for _, find := range problems(next) {
		if p := find(v); p != nil {
			return p
		}
	}
	return nil
}

// causeOn returns the worst cause on a node, or nil.
func (v *view) causeOn(n *cluster.Node) *problem {
	for _, find := range nodeCauses() {
		if p := find(v, n); p != nil {
			return p
		}
	}
	return nil
}

// watched returns the members that should be up: all but one held for maintenance.
func (v *view) watched() []*cluster.Node { return filter(v.members(), not(v.held)) }

func (v *view) causeOnNode() *problem {
	for _, n := range prefer(filter(v.all, not(v.held)), v.unhealthy, (*cluster.Node).Votes) {
		if p := v.causeOn(n); p != nil {
			return &problem{reason: p.reason, message: n.Name + ": " + p.message, advice: p.advice}
		}
	}
	return nil
}

func (v *view) unhealthyMembers() *problem {
	sick := filter(v.watched(), v.unhealthy)
	if len(sick) == 0 {
		return nil
	}
	_, why := v.health(sick[0])
	if len(sick) == 1 {
		return &problem{reason: "MemberUnhealthy", message: sick[0].Name + " is unhealthy: " + why}
	}
	return &problem{reason: "MemberUnhealthy", message: fmt.Sprintf("%s are unhealthy; on %s, %s", names(sick), sick[0].Name, why)}
}

func needsPerson(next *Decision) *problem {
	if next.Stuck {
		return &problem{reason: "NeedsAttention", message: next.Says}
	}
	return nil
}

func (v *view) raisedAlarm() *problem {
	for _, alarm := range slices.Concat(v.alarms(cluster.Corrupt), v.alarms(cluster.NoSpace)) {
		return &problem{reason: "AlarmRaised", message: fmt.Sprintf("etcd has raised a %s alarm, and takes no writes", alarm.Kind)}
	}
	return nil
}

func (v *view) ailingNode() *problem {
	for _, n := range v.watched() {
		if silent := v.since(v.sighting(n).EtcdSilence.Since); silent > RestartPatience && !n.Learner && !v.busy(n) {
			return &problem{reason: "MemberSlow", message: fmt.Sprintf("%s has not served for over %s", n.Name, RestartPatience)}
		}
		if ailment := v.ailment(n); ailment != "" {
			return &problem{reason: "NodeNeedsAttention", message: n.Name + ": " + ailment}
		}
	}
	return nil
}

func (v *view) tooFewVoters(next *Decision) *problem {
	if v.rec.Spec.Voters != nil && v.short() > 0 && len(v.spares()) > 0 && !next.Due && !v.rec.Spec.Paused {
		return &problem{reason: "TooFewVoters", message: fmt.Sprintf("the cluster has %d of %d voters, and %s cannot join", len(v.seated()), v.wanted(), names(v.spares()))}
	}
	return nil
}

func (v *view) quotaNearlyFull() *problem {
	if why := v.nearQuota(); why != "" {
		return &problem{reason: "QuotaNearlyFull", message: why}
	}
	return nil
}

func (v *view) failingBackups() *problem {
	if reason, message := v.backupProblem(); reason != "" {
		return &problem{reason: reason, message: message}
	}
	return nil
}

// advised puts a problem's advice before what the planner has to say.
func advised(next *Decision, p *problem) string {
	switch {
	case p == nil || p.advice == "" || next.acts():
		return next.Says
	case next.Says == NothingToDo:
		return p.advice
	}
	return p.advice + "; meanwhile: " + next.Says
}
