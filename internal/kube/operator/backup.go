package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/backup/dest"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/store"
)

const (
	backupVolume = "backup-"
	// programDir is where quorate lies in its image; no mount may hide it.
	programDir = "/usr/local/bin"
	// stepPatience is how long new mounts wait for a step, and kubeletDelay how
	// long a pod may outlast its manifest.
	stepPatience = 3 * time.Minute
	kubeletDelay = 5 * time.Second
)

// toMount returns the spec whose paths the agent's pod should mount, or nil to keep what
// it does. A change replaces that pod, and an API server needs the agent while etcd's is replaced.
func toMount(etcd *v1alpha1.Etcd, record *cluster.Record, agent agentState, installed bool) *v1alpha1.Backup {
	switch {
	// A step that is stuck must not keep backups from being set up.
	case record != nil && record.Step != nil && record.Step.Kind != cluster.StepHold && installed && time.Since(record.Step.Began).Abs() < stepPatience:
		return nil
	case record != nil:
		return &record.Spec.Backup
	case etcd != nil && (agent == agentAnswers || !installed):
		return &etcd.Spec.Backup
	}
	return nil
}

// awaitMounts returns an error until the agent's pod has been replaced for a spec's paths.
// The other nodes' are replaced at the same time, and whoever calls this waits for their agents.
func (o *operator) awaitMounts(b v1alpha1.Backup) error {
	manifest := o.Kubeadm.Manifest(kubeadm.Agent)
	pod, err := kubeadm.ReadPod(manifest)
	info, statErr := os.Stat(manifest)
	if err := cmp.Or(err, statErr); err != nil {
		return rpc.TryAgain(err)
	}
	agent := &pod.Spec.Containers[0]
	had := slices.Clone(agent.VolumeMounts)
	agent.VolumeMounts = slices.DeleteFunc(agent.VolumeMounts, func(m corev1.VolumeMount) bool { return strings.HasPrefix(m.Name, backupVolume) })
	mountPaths(&pod.Spec, b)
	same := func(a, b corev1.VolumeMount) bool { return a.MountPath == b.MountPath && a.ReadOnly == b.ReadOnly }
	switch {
	case !slices.EqualFunc(had, agent.VolumeMounts, same):
		return rpc.TryAgain(errors.New("the agents' pods do not mount the paths in spec.backup yet"))
	case time.Since(info.ModTime()).Abs() < kubeletDelay:
		return rpc.TryAgain(errors.New("the agents' pods are being replaced"))
	}
	return nil
}

// mountBackups lets the agent see the host paths that a spec names. Given none, it keeps those that it had.
func mountBackups(pod, old *corev1.Pod, b *v1alpha1.Backup) {
	if b != nil {
		mountPaths(&pod.Spec, *b)
	} else if old != nil {
		for _, m := range old.Spec.Containers[0].VolumeMounts {
			if strings.HasPrefix(m.Name, backupVolume) {
				kubeadm.Mount(&pod.Spec, m.Name, m.MountPath, m.ReadOnly)
			}
		}
	}
	// A path whose directory cannot be mounted may be a file, and the kubelet
	// would never start a pod that calls it a directory.
	for _, v := range pod.Spec.Volumes {
		if strings.HasPrefix(v.Name, backupVolume) && within(programDir, path.Dir(v.HostPath.Path)) {
			v.HostPath.Type = nil
		}
	}
}

func mountPaths(pod *corev1.PodSpec, b v1alpha1.Backup) {
	mount := func(dir string, readOnly bool) {
		mounts := pod.Containers[0].VolumeMounts
		covered := slices.ContainsFunc(mounts, func(m corev1.VolumeMount) bool { return within(dir, m.MountPath) && (readOnly || !m.ReadOnly) })
		if !covered && !within(programDir, dir) {
			kubeadm.Mount(pod, fmt.Sprint(backupVolume, len(mounts)), dir, readOnly)
		}
	}
	for _, destination := range b.Destinations() {
		if path.IsAbs(destination) {
			mount(path.Clean(destination), false)
		}
	}
	var files []string
	for _, kind := range dest.Clouds {
		s := dest.SettingsOf(b, kind)
		files = append(files, s.CAFile, s.CredentialsFile, s.Encryption.KeyFile)
	}
	for _, file := range slices.Concat(files, []string{b.Drill.IdentityFile}, b.Include) {
		if !path.IsAbs(file) {
			continue
		}
		// A mounted file would stay the old one when it is replaced, so its directory is mounted.
		file = path.Clean(file)
		if dir := path.Dir(file); !within(programDir, dir) && !mounted(pod, file) {
			file = dir
		}
		mount(file, true)
	}
}

func mounted(pod *corev1.PodSpec, dir string) bool {
	return slices.ContainsFunc(pod.Containers[0].VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == dir })
}

func within(file, dir string) bool {
	return strings.HasPrefix(file+"/", strings.TrimSuffix(dir, "/")+"/")
}

// copyCredentials puts the clouds' Secrets on the node, where a restore finds them with
// Kubernetes down. If a Secret goes missing, the last copy stays.
func (o *operator) copyCredentials(ctx context.Context, b v1alpha1.Backup) (err error) {
	for _, kind := range dest.Clouds {
		err = errors.Join(err, o.copySecret(ctx, kind, dest.SettingsOf(b, kind).SecretName))
	}
	return err
}

func (o *operator) copySecret(ctx context.Context, kind dest.Kind, name string) error {
	credentialsFile, caFile := dest.SecretFiles(o.Dir, kind)
	if name == "" {
		return errors.Join(store.OS.Remove(credentialsFile), store.OS.Remove(caFile))
	}
	var secret corev1.Secret
	if err := o.kube.Get(ctx, client.ObjectKeyFromObject(&corev1.Secret{ObjectMeta: ours(name)}), &secret); err != nil {
		return err
	}
	var lines []byte
	if kind == dest.GCS {
		lines = secret.Data["credentials.json"]
	}
	for _, key := range dest.Variables(kind) {
		if value := strings.TrimSpace(string(secret.Data[key])); value != "" {
			lines = fmt.Appendf(lines, "%s=%s\n", key, value)
		}
	}
	if err := writeIfChanged(credentialsFile, lines, 0o600); err != nil {
		return err
	}
	if ca := secret.Data["ca.crt"]; len(ca) > 0 {
		return writeIfChanged(caFile, ca, 0o600)
	}
	return store.OS.Remove(caFile)
}
