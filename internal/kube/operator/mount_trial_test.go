package operator

import (
	"cmp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
)

func TestAnAgentRunsWithoutPathsThatCannotBeMounted(t *testing.T) {
	h, began := kubeadmHost(t), time.Now()
	own := len(agentPodOf(t, h).Spec.Volumes)
	var trial mountTrial
	var old *corev1.Pod
	for _, pass := range []struct {
		second      int
		agent       agentState
		destination string
		want        string
	}{
		{0, agentAnswers, "/nfs", "/nfs /keys"},
		{10, agentSlow, "", "/nfs /keys"},
		{100, agentSlow, "", "/nfs /keys"},
		{150, agentAbsent, "", "/nfs /keys"},
		{200, agentAbsent, "", "/nfs /keys"},
		{220, agentAbsent, "", "/nfs"},
		{270, agentAbsent, "", "/nfs"},
		{290, agentAbsent, "", ""},
		{300, agentAnswers, "/nfs", ""},
		// It tries again, and after a second failure waits twice as long.
		{420, agentAnswers, "/nfs", "/nfs /keys"},
		{430, agentAbsent, "", "/nfs /keys"},
		{500, agentAbsent, "", "/nfs"},
		{700, agentAnswers, "/nfs", "/nfs"},
		// An edit counts at once.
		{710, agentAnswers, "/other", "/other /keys"},
	} {
		var record *cluster.Record
		if pass.agent == agentAnswers {
			record = &cluster.Record{Spec: v1alpha1.Spec{Backup: v1alpha1.Backup{Destination: pass.destination, Include: []string{"/keys/a"}}}}
		}
		pod := agentPodOf(t, h)
		mountBackups(pod, old, toMount(nil, record, pass.agent, old != nil))
		trial.trim(&pod.Spec, pass.agent, began.Add(time.Duration(pass.second)*time.Second))
		var paths []string
		for _, m := range pod.Spec.Containers[0].VolumeMounts[own:] {
			paths = append(paths, m.MountPath)
		}
		if got := strings.Join(paths, " "); got != pass.want || len(pod.Spec.Volumes) != own+len(paths) {
			t.Fatalf("after %d s the pod mounts %q of %v, want %q", pass.second, got, pod.Spec.Volumes[own:], pass.want)
		}
		old = pod
	}
}

func TestMountsChangeBeforeAStepOrAfterIt(t *testing.T) {
	etcd := &v1alpha1.Etcd{Spec: v1alpha1.Spec{Backup: v1alpha1.Backup{Destination: "/resource"}}}
	during := func(kind cluster.StepKind, age time.Duration) *cluster.Record {
		return &cluster.Record{Spec: v1alpha1.Spec{Backup: v1alpha1.Backup{Destination: "/record"}}, Step: &cluster.Step{Kind: kind, Began: time.Now().Add(-age)}}
	}
	for name, c := range map[string]struct {
		got  *v1alpha1.Backup
		want string
	}{
		"before adoption": {toMount(etcd, nil, agentAnswers, true), "/resource"},
		"a joiner":        {toMount(etcd, nil, agentAbsent, false), "/resource"},
		"a silent agent":  {toMount(etcd, nil, agentAbsent, true), ""},
		"a step":          {toMount(etcd, during(cluster.StepRestart, time.Second), agentAnswers, true), ""},
		"a stuck step":    {toMount(etcd, during(cluster.StepRestart, time.Hour), agentAnswers, true), "/record"},
		"a hold":          {toMount(etcd, during(cluster.StepHold, time.Second), agentAnswers, true), "/record"},
	} {
		if got := cmp.Or(c.got, new(v1alpha1.Backup)).Destination; got != c.want {
			t.Errorf("%s: mounts %q, want %q", name, got, c.want)
		}
	}
}
