// Package plan makes every decision about the cluster. It is pure: a record and
// an observation go in, and work comes out as a value. The coordinator, the
// nodes, `status`, dry runs and the simulator all call Next.
//
// Next first brings the record up to date with what etcd and the nodes show
// (sync_record.go), then carries on the step in flight, and otherwise asks the
// table in steps.go, in order, for a new step. safety.go holds what all steps ask.
//
// # Adding a step
//
// A step is a row, a file and a transcript; defragmentation shows each. Its row in
// steps.go gives its kind, feature level, two functions and words. A new step takes the
// next level. In defrag.go, one function picks a member, asks cannotStop, and begins the
// step; the other asks again with fresh probes, returns the action, and ends the step
// once it sees the effect. For the transcript, write the lines above "----" in testdata,
// and read what this fills in:
//
//	go test ./internal/core/plan -run Transcripts -rewrite
//
// A new ActionKind must be taken in the agent's act.go and imagined in forecast.go. A
// person's request is a field of Request, which admit.go turns into a change of the
// record, with a goal in progress.go; a case in rpc.OperationRequest.Kind makes it an
// operation.
package plan

import (
	"fmt"

	"quorate.dev/quorate/internal/core/cluster"
)

// Decision is what happens next. With neither Record nor Action, nothing does.
type Decision struct {
	// By is the node that writes the record or takes the action.
	By cluster.NodeID
	// Record replaces the record, by compare-and-swap. With an Action, it is
	// written once that has succeeded.
	Record *cluster.Record
	Action *Action
	// Says is one sentence: what happens, or why nothing does and what would help.
	Says string
	// Due means that work is under way, or waits for something that will pass.
	Due bool
	// Announced means that a node will say when the wait is over, so it need not be polled.
	Announced bool
	// Stuck means that a person is needed.
	Stuck bool
	// AnyRecord means that the action is right even if a newer record exists.
	AnyRecord bool

	// yields lets another step take the slot.
	yields bool
}

// ActionKind is an effect outside the record.
type ActionKind string

// The coordinator's actions, each one call to etcd.
const (
	AddLearner      ActionKind = "add-learner"
	PromoteLearner  ActionKind = "promote"
	RemoveMember    ActionKind = "remove"
	UpdatePeerURL   ActionKind = "update-peer-url"
	MoveLeader      ActionKind = "move-leader"
	Compact         ActionKind = "compact"
	Disarm          ActionKind = "disarm"
	EnableDowngrade ActionKind = "enable-downgrade"
	CancelDowngrade ActionKind = "cancel-downgrade"
	// Nudge adds an entry to the raft log and changes no key.
	Nudge ActionKind = "nudge"
	// RenewCA makes a new CA and requests a rotation to it.
	RenewCA ActionKind = "renew-ca"
	// MakeSecret makes the cluster's next secret, on the coordinator's disk.
	MakeSecret ActionKind = "make-secret"
)

// The actions that a node takes on its own member.
const (
	Restart    ActionKind = "restart"
	Defragment ActionKind = "defragment"
	Snapshot   ActionKind = "snapshot"
	// Relaunch restarts a member that is beyond anyone's reach, outside the slot.
	Relaunch ActionKind = "relaunch"
	// RestartAPIServer acts on the Kubernetes API server beside the member.
	RestartAPIServer ActionKind = "restart-apiserver"
)

// Action is an effect that is safe to take twice.
type Action struct {
	Kind ActionKind
	// Via is the node whose etcd takes the call.
	Via           cluster.NodeID
	Member        cluster.MemberID
	PeerURL       string
	StoreRevision int64
	Alarm         cluster.Alarm
	Version       cluster.Version
	// Duty is what a restart orders the keeper to run.
	Duty cluster.Duty
}

// A rule returns a decision, or nil when it has nothing to say.
type rule func(*view) *Decision

// Next decides what happens next. The observation must have begun after the
// record was read.
func Next(rec *cluster.Record, obs *cluster.Observation) Decision {
	return *newView(rec, obs).next()
}

func (v *view) next() *Decision {
	if v.rec.Released {
		return remark("nothing to do; the cluster has been released")
	}
	if d := first(v, (*view).fenced, (*view).twoEpochs, (*view).denied, (*view).noQuorum, (*view).relaunch, (*view).silentCoordinator,
		(*view).unfitCoordinator, (*view).unsettledRecord, (*view).inheritRecord, (*view).syncRecord); d != nil {
		return d
	}
	if v.rec.Step == nil {
		return v.nudging(v.choose())
	}
	d := v.carryOn()
	if d.yields {
		if other := v.chooseBut(v.rec.Step.Kind); other.begins(v.rec) && other.Record.Step.Kind != v.rec.Step.Kind {
			return other
		}
	}
	return v.nudging(v.owning(d))
}

func first(v *view, rules ...rule) *Decision {
	for _, r := range rules {
		if d := r(v); d != nil {
			return d
		}
	}
	return nil
}

// choose returns the first rule's decision that does something, or else the
// first reason to wait.
func (v *view) choose() *Decision { return v.chooseBut("") }

// chooseBut passes over steps of one kind, which would hide the rules after them.
func (v *view) chooseBut(kind cluster.StepKind) *Decision {
	if d := v.regrow(); d != nil {
		return d
	}
	var waiting *Decision
	for _, row := range steps {
		d := row.ask(v)
		switch {
		case d == nil, d.begins(v.rec) && d.Record.Step.Kind == kind:
		case v.rec.Spec.Paused:
			return &Decision{Says: "the spec is paused; otherwise: " + d.Says}
		case v.diverged() && !d.removesLeaver() && !d.readdresses() && !v.revives(d):
			waiting = v.noMajorityHash()
		case d.acts():
			return d
		case waiting == nil || d.Due && !waiting.Due:
			waiting = d
		}
	}
	if waiting != nil {
		return waiting
	}
	return v.idle()
}

func (d *Decision) acts() bool {
	return d.Record != nil || d.Action != nil && d.Action.Kind != Nudge
}

func (d *Decision) begins(old *cluster.Record) bool {
	return d.Record != nil && d.Record.Steps > old.Steps
}

func (d *Decision) removesLeaver() bool {
	if d.Record == nil || d.Record.Step == nil || d.Record.Step.Kind != cluster.StepRemove {
		return false
	}
	return d.Record.Node(d.Record.Step.Node).Leaving != ""
}

func (d *Decision) readdresses() bool {
	return d.Record != nil && d.Record.Step != nil && d.Record.Step.Kind == cluster.StepReaddress
}

// revives reports whether a decision brings back a member, whose data may make a majority.
func (v *view) revives(d *Decision) bool {
	return d.begins(v.rec) && d.Record.Step.Kind == cluster.StepRestart && v.leftBehind(v.rec.Node(d.Record.Step.Node))
}

func (d *Decision) yielding(yields bool) *Decision {
	d.yields = yields
	return d
}

// wait is for something that will pass by itself.
func wait(format string, args ...any) *Decision {
	return &Decision{Says: fmt.Sprintf(format, args...), Due: true}
}

// stuck is a wait that needs a person.
func stuck(format string, args ...any) *Decision {
	return &Decision{Says: fmt.Sprintf(format, args...), Stuck: true}
}

// remark explains why nothing is due.
func remark(format string, args ...any) *Decision {
	return &Decision{Says: fmt.Sprintf(format, args...)}
}

// act has the coordinator make a call to the leader.
func (v *view) act(a Action, format string, args ...any) *Decision {
	a.Via = v.leaderID()
	return &Decision{By: a.Via, Action: &a, Says: fmt.Sprintf(format, args...), Due: true}
}

// actOn has a node act on its own member.
func actOn(n *cluster.Node, a Action, format string, args ...any) *Decision {
	a.Via = n.ID
	return &Decision{By: n.ID, Action: &a, Says: fmt.Sprintf(format, args...), Due: true}
}

// then has the edit written once the action has succeeded.
func (d *Decision) then(e *edit) *Decision {
	d.Record = e.Record
	return d
}
