package plan

import (
	"time"

	"quorate.dev/quorate/internal/core/cluster"
)

// podWait is how long a restart stays open for its pod to be replaced. The member
// is not counted on meanwhile, so a longer wait would hold up repair.
const podWait = 10 * time.Second

// PodTurn is what a node does about a pod that has another image than its etcd.
type PodTurn int

// The answers of ReplacePod.
const (
	// PodStays leaves the pod alone until the next round.
	PodStays PodTurn = iota
	// PodNow has the kubelet replace it, which stops etcd.
	PodNow
	// PodLater ends the restart without that, and leaves the pod to the next one.
	PodLater
)

// ReplacePod decides about the pod of the node that observed. Replacing it stops
// the member a second time, so it is part of that member's restart step, and
// needs from the other voters what the first stop needed.
func ReplacePod(rec *cluster.Record, obs *cluster.Observation) PodTurn {
	n := rec.Node(obs.Self)
	if n == nil {
		return PodStays
	}
	v := newView(rec, obs)
	k, step := v.keeper(n), rec.Step
	switch {
	case k == nil || !k.StalePod:
		return PodStays
	case step == nil || step.Kind != cluster.StepRestart || step.Node != n.ID || step.Number != k.Run || step.Revision != rec.Target:
		return PodLater
	case v.obstructed() != nil: // kubeadm may be about to stop a member.
		return PodLater
	case v.following(n) && v.cannotStop(n, v.mending()) == "":
		return PodNow
	case v.agent(n).Time.Sub(k.Since).Abs() > podWait:
		return PodLater
	}
	return PodStays
}
