// Package kubeadm reads and writes the static pod manifests of a control-plane
// node that kubeadm set up.
package kubeadm

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Dir is kubeadm's configuration directory.
type Dir string

// DefaultDir is where kubeadm keeps its files.
const DefaultDir Dir = "/etc/kubernetes"

// The static pods of a control-plane node. Each has a manifest of its name.
const (
	Etcd              = "etcd"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	Agent             = "quorate-agent"
)

// The annotations in which kubeadm says where a pod serves. It finds the members by them.
const (
	EtcdClientURLs    = "kubeadm.kubernetes.io/etcd.advertise-client-urls"
	APIServerEndpoint = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"
)

// DefaultDataDir is where kubeadm keeps etcd's data unless told otherwise.
const DefaultDataDir = "/var/lib/etcd"

// Manifests is the directory from which the kubelet runs static pods.
func (d Dir) Manifests() string { return filepath.Join(string(d), "manifests") }

// Manifest is the path of the named pod's manifest.
func (d Dir) Manifest(pod string) string { return filepath.Join(d.Manifests(), pod+".yaml") }

// Flag returns the value of a flag of the pod's first container. As with the
// programs themselves, the last one given counts.
func Flag(pod *corev1.Pod, name string) (value string, found bool) {
	c := &pod.Spec.Containers[0]
	return FlagIn(slices.Concat(c.Command, c.Args), name)
}

// FlagIn returns the value of a flag on a command line.
func FlagIn(words []string, name string) (value string, found bool) {
	for i, word := range words {
		if v, ok := strings.CutPrefix(word, "--"+name+"="); ok {
			value, found = v, true
		} else if word == "--"+name && i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
			value, found = words[i+1], true
		}
	}
	return value, found
}

// SetFlag gives a flag of the pod's first container a value, in place if the
// flag is there.
func SetFlag(pod *corev1.Pod, name, value string) {
	c := &pod.Spec.Containers[0]
	flag, found := "--"+name+"="+value, false
	for _, words := range [][]string{c.Command, c.Args} {
		for i, word := range words {
			if strings.HasPrefix(word, "--"+name+"=") {
				words[i], found = flag, true
			} else if word == "--"+name && i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
				words[i+1], found = value, true
			}
		}
	}
	if !found {
		c.Command = append(c.Command, flag)
	}
}

// HostPath returns where a path in the pod's first container lies on the host.
func HostPath(pod *corev1.Pod, inside string) (onHost string, found bool) {
	inside, longest := path.Clean(inside), -1
	for _, m := range pod.Spec.Containers[0].VolumeMounts {
		mount := path.Clean(m.MountPath)
		rest, ok := strings.CutPrefix(inside+"/", strings.TrimSuffix(mount, "/")+"/")
		if !ok || len(mount) < longest {
			continue
		}
		onHost, found, longest = "", false, len(mount)
		if dir, ok := Volume(pod, m.Name); ok {
			onHost, found = path.Join(dir, m.SubPath, rest), true
		}
	}
	return onHost, found
}

// Volume returns the host directory behind the named volume.
func Volume(pod *corev1.Pod, name string) (dir string, found bool) {
	for _, v := range pod.Spec.Volumes {
		if v.Name == name && v.HostPath != nil {
			return v.HostPath.Path, true
		}
	}
	return "", false
}

// SecondVolume is what Mount adds to the name of a volume while that is taken.
const SecondVolume = "-host"

// Mount makes a directory of the host appear at the same path in the pod's
// first container, unless something is mounted there. The kubelet creates a
// directory that is missing.
func Mount(pod *corev1.PodSpec, name, dir string, readOnly bool) {
	c := &pod.Containers[0]
	if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == dir }) {
		return
	}
	// The kubelet runs no pod that has two volumes of one name.
	for slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == name }) {
		name += SecondVolume
	}
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: dir, ReadOnly: readOnly})
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: dir, Type: new(corev1.HostPathDirectoryOrCreate)},
	}})
}

// EtcdCopies returns the directories into which each `kubeadm upgrade` has copied etcd's data directory.
func (d Dir) EtcdCopies() []string {
	found, _ := filepath.Glob(d.EtcdCopiesPattern()) // Only a malformed name fails.
	return found
}

// EtcdCopiesPattern names them all, as a shell would.
func (d Dir) EtcdCopiesPattern() string {
	return filepath.Join(string(d), "tmp", "kubeadm-backup-etcd-*")
}
