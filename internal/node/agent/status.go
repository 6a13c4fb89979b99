package agent

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/sys/pace"
)

// statusMemory is what it takes to tell a change from a state.
type statusMemory struct {
	conditions []metav1.Condition
	// ill holds the members last reported as unhealthy.
	ill map[string]bool
	// outage is set once the loss of the quorum has been reported.
	outage bool
}

// status describes a round, with the times at which its conditions changed.
func (t *reporter) status(r *round) v1alpha1.Status {
	status := plan.Status(r.rec.Record, r.obs)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range status.Conditions {
		meta.SetStatusCondition(&t.memory.conditions, c)
	}
	status.Conditions = slices.Clone(t.memory.conditions)
	return status
}

// remember keeps the deciding loop's round, and journals changes of health. The
// coordinator speaks for everyone; without one, each node speaks for itself.
func (t *reporter) remember(r *round) {
	status := t.status(r)
	var hears cluster.NodeID
	if r.leader != nil && r.obs.Nodes[r.leader.ID].Agent != nil {
		hears = r.leader.ID
	}
	t.mu.Lock()
	t.local.hears, t.local.caughtUp = hears, t.local.caughtUp || plan.CaughtUp(r.rec.Record, r.obs)
	events := t.memory.changes(status, r.coordinates())
	t.mu.Unlock()
	t.decided.Store(r)
	t.turned.Notify()
	for _, event := range events {
		t.note(event)
	}
}

func (m *statusMemory) changes(status v1alpha1.Status, speak bool) (events []cluster.Event) {
	ill := map[string]bool{}
	for _, member := range status.Members {
		was := m.ill[member.ID]
		switch {
		case member.Health == v1alpha1.Unhealthy && !was && speak:
			events = append(events, cluster.Event{Kind: "MemberUnhealthy", Node: member.Name, Message: member.Name + " is unhealthy: " + member.Message, Warning: true})
			ill[member.ID] = true
		case member.Health == v1alpha1.Healthy && was:
			events = append(events, cluster.Event{Kind: "MemberHealthy", Node: member.Name, Message: member.Name + " is healthy again"})
		case was:
			ill[member.ID] = true
		}
	}
	m.ill = ill
	available := meta.FindStatusCondition(status.Conditions, v1alpha1.Available)
	// A cluster that is only too small loses its quorum in every restart.
	degraded := slices.ContainsFunc(status.Problems, func(p v1alpha1.Problem) bool { return p.Reason != v1alpha1.TooFewVoters })
	switch {
	case available.Status == metav1.ConditionFalse && degraded && !m.outage:
		events, m.outage = append(events, cluster.Event{Kind: "QuorumLost", Message: "no quorum: " + available.Message, Warning: true}), true
	case available.Status == metav1.ConditionTrue && m.outage:
		events, m.outage = append(events, cluster.Event{Kind: "QuorumRestored", Message: "a quorum serves again"}), false
	}
	return events
}

// journalLoop copies the record's events, so that they outlive any one node.
func (t *reporter) journalLoop() {
	var copied cluster.Position
	var logged time.Time
	for {
		wake := t.changed.Next()
		if rec := t.replica.Get(); rec.Position() != copied {
			for _, e := range rec.Events {
				if copied.Epoch != 0 && e.Time.After(logged) {
					slog.Info("event", "kind", e.Kind, "by", e.By, "message", e.Message)
				}
			}
			if len(rec.Events) > 0 {
				logged = rec.Events[len(rec.Events)-1].Time
			}
			if err := t.journal.Append(rec.Events...); err != nil {
				slog.Warn("cannot write to the journal", "error", err)
			}
			copied = rec.Position()
			// Steps come in bursts, and each append costs the disk a sync.
			pace.Sleep(t.ctx, 200*time.Millisecond)
		}
		if !pace.Await(t.ctx, wake, time.Hour) {
			return
		}
	}
}

func (a *agent) idleStatus() v1alpha1.Status {
	if s := a.standby.Load(); s != nil {
		return s.status(a.Clock.Now())
	}
	obs := &cluster.Observation{At: a.Clock.Now()}
	if !a.entering.TryLock() {
		return plan.Unplaced(obs, "Entering", fmt.Sprintf("%s is founding or joining a cluster", a.Name))
	}
	a.entering.Unlock()
	if a.Kubeadm != "" {
		return plan.Unplaced(obs, "NoCluster", a.Name+" is idle, and leaves etcd to kubeadm until the Etcd resource has it adopted; see `kubectl get etcd`")
	}
	return plan.Unplaced(obs, "NoCluster", cmp.Or(a.Name, "this node")+" is idle; found a cluster with `quorate init`, or enter one with `quorate join`")
}
