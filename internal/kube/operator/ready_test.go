package operator

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
)

func TestReadyOnlyWhenTheGenerationIsInForceAndAllIsWell(t *testing.T) {
	type world struct {
		snapshot
		silent  error
		verdict *verdict
	}
	for want, change := range map[string]func(*world){
		"True AsExpected":       func(*world) {},
		"False SpecPending":     func(w *world) { w.verdict = nil },
		"False SpecRefused":     func(w *world) { w.verdict.problem = errors.New("no such flag") },
		"False SpecOverridden":  func(w *world) { w.record.Spec.LogLevel = "debug" },
		"False AgentSilent":     func(w *world) { w.snapshot, w.silent = snapshot{}, errors.New("no answer") },
		"False NotAdopted":      func(w *world) { w.snapshot = snapshot{} },
		"False NoQuorum":        func(w *world) { set(&w.status, v1alpha1.Available, metav1.ConditionFalse, "NoQuorum", "") },
		"False MemberUnhealthy": func(w *world) { set(&w.status, v1alpha1.Degraded, metav1.ConditionTrue, "MemberUnhealthy", "") },
		"False Restart":         func(w *world) { set(&w.status, v1alpha1.Progressing, metav1.ConditionTrue, "Restart", "") },
		"False Paused": func(w *world) {
			w.record.Spec.Paused, w.record.Target, w.record.Nodes = true, 2, []cluster.Node{{Member: 1, Revision: 1}}
		},
	} {
		etcd := &v1alpha1.Etcd{ObjectMeta: metav1.ObjectMeta{Generation: 2, Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: `{"spec":{"logLevel":""}}`}}}
		w := world{snapshot: calm(), verdict: &verdict{generation: 2}}
		change(&w)
		c := meta.FindStatusCondition(report(etcd, w.snapshot, w.silent, w.verdict).Conditions, v1alpha1.Ready)
		if got := string(c.Status) + " " + c.Reason; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
