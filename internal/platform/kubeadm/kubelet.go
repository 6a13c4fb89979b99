package kubeadm

import (
	"sync/atomic"
	"time"

	"quorate.dev/quorate/internal/sys/foreign"
)

// kubeletStart is how long a kubelet is given to take up the node's pods.
const kubeletStart = 15 * time.Second

var (
	kubeletName = "kubelet"
	// kubeletSeen spares a search of all processes.
	kubeletSeen atomic.Pointer[foreign.Process]
)

// KubeletIsStarting reports whether the kubelet has just been restarted. One of
// another version is then about to restart every static pod.
func KubeletIsStarting() bool { return starting(findKubelet()) }

// AwaitKubelet returns once the kubelet is not starting. A manifest that changes between
// a kubelet's first reading of it and the pod's first sync holds that pod up for over two
// minutes, while the kubelet waits for the volumes of the pod that is gone.
func AwaitKubelet() {
	for p := findKubelet(); starting(p); {
		time.Sleep(100 * time.Millisecond)
	}
}

func findKubelet() foreign.Process {
	if p := kubeletSeen.Load(); p != nil && p.Alive() {
		return *p
	}
	for _, p := range foreign.Named(kubeletName) {
		kubeletSeen.Store(&p)
		return p
	}
	return foreign.Process{}
}

// starting is false for a kubelet that is older than this process: it has started this one's pod.
func starting(p foreign.Process) bool {
	if !p.Younger() || !p.Alive() {
		return false
	}
	began, err := p.StartTime()
	return err == nil && time.Since(began) < kubeletStart
}
