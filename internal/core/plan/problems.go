package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
)

// The alerts use the same limits.
const (
	stepLimit       = 30 * time.Minute
	holdLimit       = 6 * time.Hour
	continuousLimit = 2 * time.Minute
)

// problem is something that makes the cluster Degraded, or a warning.
type problem struct {
	// reason is the condition's reason, and has an entry in the runbook.
	reason  string
	message string
	// advice is what a person can do. Status gives it as what comes next.
	advice string
	// sizeOnly marks a cluster that is sound, but smaller than it was.
	sizeOnly bool
}

// nodeCheck finds a problem on one node. Status puts the node's name before the message.
type nodeCheck func(*view, *cluster.Node) *problem

// nodeCauses lists what can keep a node's etcd from running, worst first. A cause
// explains more than the member's health does, so it is reported instead.
func nodeCauses() []nodeCheck {
	return []nodeCheck{
		(*view).faultyDisk,
		(*view).frozenKeeper,
		(*view).noRoomToJoin,
	}
}

// nodeFaults lists what can be wrong on a node while its etcd runs on, worst first.
func nodeFaults() []nodeCheck {
	return []nodeCheck{
		(*view).roleMissing,
		(*view).agentTooOld,
		(*view).unwritableState,
		(*view).recordNotStored,
	}
}

// problems returns what is wrong, worst first.
func (v *view) problems(next *Decision) []*problem {
	found := v.onNodes(nodeCauses(), v.unhealthy)
	found = append(found, v.unhealthyMembers())
	found = append(found, v.onNodes(nodeCauses(), not(v.unhealthy))...)
	found = append(found, v.onNodes(nodeFaults(), func(*cluster.Node) bool { return true })...)
	found = append(found,
		v.repeatedCrashes(),
		v.needsPerson(next),
		v.raisedAlarm(),
		v.slowMember(),
		v.lastingOutage(),
	)
	found = append(found, v.ailingNodes()...)
	found = append(found,
		v.sparesCannotJoin(next),
		v.notGrownBack(),
		v.overdueStep(),
		v.quotaNearlyFull(),
		v.failingBackups(),
		v.failingCopy(),
	)
	return slices.DeleteFunc(found, func(p *problem) bool { return p == nil })
}

// causeOn returns the worst cause on a node, or nil.
func (v *view) causeOn(n *cluster.Node) *problem { return v.worstOn(n, nodeCauses()) }

func (v *view) worstOn(n *cluster.Node, checks []nodeCheck) *problem {
	for _, check := range checks {
		if p := check(v, n); p != nil {
			return p
		}
	}
	return nil
}

// watched returns the members that should be up: all but one held for maintenance.
func (v *view) watched() []*cluster.Node { return filter(v.members(), not(v.held)) }

// onNodes returns the worst that the checks find on each node that matches and is not held.
func (v *view) onNodes(checks []nodeCheck, match func(*cluster.Node) bool) (found []*problem) {
	for _, n := range prefer(filter(v.nodes(match), not(v.held)), (*cluster.Node).Votes) {
		if p := v.worstOn(n, checks); p != nil {
			found = append(found, &problem{reason: p.reason, message: n.Name + ": " + p.message, advice: p.advice})
		}
	}
	return found
}

func (v *view) unhealthyMembers() *problem {
	sick := filter(v.watched(), func(n *cluster.Node) bool { return v.unhealthy(n) && v.causeOn(n) == nil })
	if len(sick) == 0 {
		return nil
	}
	_, why := v.health(sick[0])
	if len(sick) == 1 {
		return &problem{reason: "MemberUnhealthy", message: sick[0].Name + " is unhealthy: " + why}
	}
	return &problem{reason: "MemberUnhealthy", message: fmt.Sprintf("%s are unhealthy; on %s, %s", names(sick), sick[0].Name, why)}
}

func (v *view) needsPerson(next *Decision) *problem {
	if next.Stuck {
		return &problem{reason: "NeedsAttention", message: next.Says}
	}
	if d := v.hiddenStuck(next); d != nil {
		return &problem{reason: "NeedsAttention", message: d.Says}
	}
	return nil
}

// hiddenStuck finds a need for a person that the planner does not voice, because
// it names only one wait, and none under a pause or a hold.
func (v *view) hiddenStuck(next *Decision) *Decision {
	if v.diverged() {
		return v.noMajorityHash()
	}
	if v.awaitsFinish() {
		if d := v.rotateCA(); d != nil && d.Stuck {
			return d
		}
	}
	working := next.acts() || v.rec.Step != nil && v.rec.Step.Kind != cluster.StepHold
	if working || next.Says == NothingToDo || v.rec.Released || !v.quorum() || v.leader == nil || v.syncRecord() != nil {
		return nil
	}
	for _, row := range steps {
		if d := row.ask(v); d != nil && d.Stuck {
			return d
		}
	}
	return nil
}

func (v *view) raisedAlarm() *problem {
	for _, alarm := range slices.Concat(v.alarms(cluster.Corrupt), v.alarms(cluster.NoSpace)) {
		return &problem{reason: "AlarmRaised", message: fmt.Sprintf("etcd has raised a %s alarm, and takes no writes", alarm.Kind)}
	}
	return nil
}

func (v *view) slowMember() *problem {
	patience := v.rec.Stretch(RestartPatience)
	for _, n := range filter(v.watched(), (*cluster.Node).Votes) {
		if v.since(v.sighting(n).EtcdSilence.Since) > patience && !v.busy(n) && !v.unhealthy(n) {
			return &problem{reason: "MemberSlow", message: fmt.Sprintf("%s has not served for over %s", n.Name, patience), advice: "read log/etcd.log on " + n.Name}
		}
	}
	return nil
}

// lastingOutage finds a loss of the quorum, even one that every member has an excuse for.
func (v *view) lastingOutage() *problem {
	if patience := v.rec.Stretch(RestartPatience); !v.quorum() && v.since(v.obs.NoQuorumSince) > patience {
		return &problem{reason: "NoQuorum", message: fmt.Sprintf("no quorum has answered for over %s", patience)}
	}
	return nil
}

// ailingNodes passes over a node that is switched off: a member's health tells of
// that, and a spare matters only when a seat is empty.
func (v *view) ailingNodes() (found []*problem) {
	for _, n := range prefer(filter(v.all, not(v.held)), (*cluster.Node).Votes) {
		off := v.agent(n) == nil && (n.Member == 0 || v.unhealthy(n))
		if ailment := v.ailment(n); ailment != "" && !off {
			advice := "run `quorate doctor` on " + n.Name
			if v.agent(n) == nil {
				advice = fmt.Sprintf("start the agent on %s, or run `quorate doctor` there", n.Name)
			}
			found = append(found, &problem{reason: "NodeNeedsAttention", message: n.Name + ": " + ailment, advice: advice})
		}
	}
	return found
}

func (v *view) overdueStep() *problem {
	switch step := v.rec.Step; {
	case step == nil:
	case step.Kind != cluster.StepHold && v.since(step.Began) > stepLimit:
		return &problem{reason: "StepOverdue", message: "a step has been in flight for over 30 minutes: " + v.describe(step)}
	case v.since(step.Began) > holdLimit:
		return &problem{reason: "StepOverdue", message: v.name(step.Node) + " has been held for maintenance for over six hours, and nothing is repaired meanwhile"}
	}
	return nil
}

func (v *view) quotaNearlyFull() *problem {
	if why := v.nearQuota(); why != "" {
		return &problem{reason: "QuotaNearlyFull", message: why, advice: "raise spec.etcd.quota, or delete keys, which `quorate usage` ranks"}
	}
	return nil
}

func (v *view) failingBackups() *problem {
	const advice = "mend the backups; `quorate backup create` tries one now, and `quorate backup verify` checks the newest"
	switch reason, message := v.backupProblem(); reason {
	case "":
	case "BadBackupDestination":
		return &problem{reason: reason, message: message, advice: "mount the same storage at the backups' destination on every node, or use nodes:// or a bucket"}
	default:
		return &problem{reason: reason, message: message, advice: advice}
	}
	s, now := v.backups()
	if s == nil || s.Continuous == nil || now.Sub(s.Since.Time) <= continuousLimit || now.Sub(s.Continuous.Time.Time) <= continuousLimit {
		return nil
	}
	return &problem{reason: "BackupOverdue", message: "continuous backup on " + s.Node + " is over two minutes behind", advice: advice}
}

// advise says what comes next: what a person can do, and what the planner does meanwhile.
func advise(next *Decision, found []*problem) string {
	if len(found) == 0 || next.acts() {
		return next.Says
	}
	worst := found[0]
	switch rest, idle := strings.CutPrefix(next.Says, NothingToDo); {
	case idle && strings.HasPrefix(rest, ";"):
		return cmp.Or(worst.advice, worst.message) + rest
	case idle:
		return cmp.Or(worst.advice, worst.message)
	case worst.advice == "" || worst.sizeOnly && next.Due:
		return next.Says
	}
	// The planner does not know the cause, and may suggest removing a sound member.
	meanwhile, _, _ := strings.Cut(next.Says, ", or at once after `quorate remove")
	if !next.Stuck && strings.Contains(meanwhile, "`quorate remove") {
		return worst.advice
	}
	return worst.advice + "; meanwhile: " + meanwhile
}
