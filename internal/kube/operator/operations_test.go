package operator

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/rpc"
)

func TestAnOperationStartsAtMostOnce(t *testing.T) {
	began := &cluster.Record{Epoch: cluster.Epoch{Number: 1, Cluster: 0xa}}
	for name, c := range map[string]struct {
		phase  v1alpha1.OperationPhase
		record *cluster.Record
		begun  []rpc.Operation
		want   v1alpha1.OperationPhase
		start  bool
	}{
		"new":                   {v1alpha1.PhasePending, began, []rpc.Operation{{ID: "another"}}, v1alpha1.PhasePending, true},
		"started, but not said": {v1alpha1.PhasePending, began, []rpc.Operation{{ID: "uid"}}, v1alpha1.PhaseRunning, false},
		"aborted":               {v1alpha1.PhaseRunning, began, []rpc.Operation{{ID: "uid", Result: rpc.Aborted}}, v1alpha1.PhaseFailed, false},
		"forgotten":             {v1alpha1.PhaseRunning, began, nil, v1alpha1.PhaseFailed, false},
		"on a blank node":       {v1alpha1.PhasePending, nil, nil, v1alpha1.PhaseFailed, false},
		"after a restore":       {v1alpha1.PhasePending, &cluster.Record{Epoch: cluster.Epoch{Number: 2, Cluster: 0xb}}, nil, v1alpha1.PhaseFailed, false},
		"after a total loss":    {v1alpha1.PhasePending, &cluster.Record{Epoch: cluster.Epoch{Number: 1, Cluster: 0xb}}, nil, v1alpha1.PhaseFailed, false},
		"restored, and remembered": {
			v1alpha1.PhaseRunning, &cluster.Record{Epoch: cluster.Epoch{Number: 2, Cluster: 0xb}}, []rpc.Operation{{ID: "uid", Result: rpc.Succeeded}}, v1alpha1.PhaseComplete, false,
		},
	} {
		op := v1alpha1.EtcdOperation{ObjectMeta: metav1.ObjectMeta{UID: "uid"}, Status: v1alpha1.OperationStatus{Phase: c.phase, Epoch: 1, ClusterID: began.Epoch.Cluster.String()}}
		if got, start := advance(op, c.record, c.begun); got.Phase != c.want || start != c.start {
			t.Errorf("%s: got %s and %v, want %s and %v", name, got.Phase, start, c.want, c.start)
		}
	}
}

func TestAnOperationEndsWhenItsNodeIsLost(t *testing.T) {
	record := &cluster.Record{Nodes: []cluster.Node{{Name: "well"}, {Name: "restarting"}, {Name: "dead"}}}
	d := dispatcher{silent: map[string]time.Time{"restarting": time.Now(), "dead": time.Now().Add(-2 * silentNodeLimit)}}
	for node, want := range map[string]v1alpha1.OperationPhase{
		"well": v1alpha1.PhaseRunning, "restarting": v1alpha1.PhaseRunning, "dead": v1alpha1.PhaseFailed, "removed": v1alpha1.PhaseFailed,
	} {
		if got := d.abandoned(v1alpha1.OperationStatus{Node: node, Phase: v1alpha1.PhaseRunning}, record); got.Phase != want {
			t.Errorf("on the %s node it is %s", node, got.Phase)
		}
	}
}
