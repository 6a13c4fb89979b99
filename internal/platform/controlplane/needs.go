package controlplane

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/internal/backup/hostfiles"
	"quorate.dev/quorate/internal/platform/kubeadm"
)

// Needs is empty while the node has no API server.
func (n *care) Needs() hostfiles.Needs {
	var needs hostfiles.Needs
	var pods []*corev1.Pod
	for _, name := range kubeadm.Components {
		if pod, err := kubeadm.ReadPod(n.kube.Manifest(name)); err == nil {
			pods, needs.Paths = append(pods, pod), append(needs.Paths, n.kube.Manifest(name))
		} else if name == kubeadm.APIServer {
			return needs
		}
	}
	e := n.kube.Essentials(pods)
	needs.Paths = slices.Concat(e.Keys, e.Named, needs.Paths)

	// Only keys count by their contents. A file that something keeps rewriting
	// would have one backup follow another, and push the older ones out.
	state := sha256.New()
	for _, file := range needs.Paths {
		_, err := os.Stat(file)
		fmt.Fprintln(state, err == nil)
		if file == e.Encryption || slices.Contains(e.Keys, file) {
			data, _ := os.ReadFile(file) // One that is missing counts as empty.
			fmt.Fprintf(state, "%x\n", sha256.Sum256(data))
		}
	}
	state.Sum(needs.State[:0])
	return needs
}
