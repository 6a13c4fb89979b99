package operator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
)

const (
	// startPatience is how long the kubelet may take to start an agent's pod.
	startPatience = time.Minute
	// Each try of a path that cannot be mounted costs the node its agent for that long.
	firstMountRetry   = 2 * time.Minute
	longestMountRetry = 30 * time.Minute
)

// mountTrial lets an agent run without the backups' mounts if it does not start with
// them. One bad path would otherwise stop every agent, and with them the edit that mends it.
type mountTrial struct {
	// absent is since when no agent has run.
	absent time.Time
	// failed lists the paths with which it did not start, and withheld those that it goes without.
	failed, withheld []string
	retry            retry
}

// agentState is what the operator finds at the agent's socket.
type agentState int

const (
	agentAnswers agentState = iota
	agentAbsent
	agentSlow
)

func stateOf(silent error) agentState {
	switch {
	case silent == nil:
		return agentAnswers
	case errors.Is(silent, errNotRunning):
		return agentAbsent
	}
	return agentSlow
}

// trim takes mounts out of the pod, and returns the paths that it has just given up.
func (t *mountTrial) trim(pod *corev1.PodSpec, agent agentState, now time.Time) (given []string) {
	var all, readOnly []string
	for _, m := range pod.Containers[0].VolumeMounts {
		if !strings.HasPrefix(m.Name, backupVolume) {
			continue
		}
		if all = append(all, m.MountPath); m.ReadOnly {
			readOnly = append(readOnly, m.MountPath)
		}
	}
	if agent != agentAbsent {
		t.absent = time.Time{}
	} else if t.absent.IsZero() {
		t.absent = now
	}
	switch {
	case agent == agentAnswers && !slices.Equal(all, t.failed):
		t.failed, t.withheld, t.retry = nil, nil, retry{}
	case agent == agentAnswers && now.After(t.retry.at):
		t.withheld = nil
	case agent == agentAbsent && len(all) > 0 && now.Sub(t.absent) > startPatience:
		if t.withheld == nil {
			t.failed, t.retry.pause = all, min(max(2*t.retry.pause, firstMountRetry), longestMountRetry)
		}
		// The destination goes last, so that snapshots go on if it is not the cause.
		if given = readOnly; given == nil {
			given = all
		}
		t.withheld, t.absent, t.retry.at = append(t.withheld, given...), now, now.Add(t.retry.pause)
	}
	pod.Containers[0].VolumeMounts = slices.DeleteFunc(pod.Containers[0].VolumeMounts, func(m corev1.VolumeMount) bool {
		return slices.Contains(t.withheld, m.MountPath)
	})
	pod.Volumes = slices.DeleteFunc(pod.Volumes, func(v corev1.Volume) bool {
		return strings.HasPrefix(v.Name, backupVolume) && slices.Contains(t.withheld, v.HostPath.Path)
	})
	return given
}

func (o *operator) tellOfMounts(ctx context.Context, etcd *v1alpha1.Etcd, given []string) error {
	message := fmt.Sprintf("the agent on %s did not start with what spec.backup has it mount, so it runs without %s; mend the spec or that path, which is tried again in %s",
		o.Node, strings.Join(given, " and "), o.mounts.retry.pause)
	if slog.Warn(message); etcd == nil {
		return nil
	}
	return o.kube.Create(ctx, kubernetesEvent(etcd, cluster.Event{Time: time.Now(), By: o.Node, Kind: "MountGivenUp", Message: message, Warning: true}))
}
