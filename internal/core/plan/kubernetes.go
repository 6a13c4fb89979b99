package plan

import (
	"slices"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
)

// KubernetesNodes is what Kubernetes said of the record's nodes.
type KubernetesNodes struct {
	// Cluster is that of the record, which was read before the Nodes.
	Cluster cluster.ID       `json:"cluster"`
	Nodes   []KubernetesNode `json:"nodes"`
}

// KubernetesNode is the Node object that has a node's name.
type KubernetesNode struct {
	Node cluster.NodeID `json:"node"`
	// UID is empty if there is none.
	UID      string `json:"uid,omitempty"`
	Cordoned bool   `json:"cordoned,omitempty"`
}

// followNodes has a node leave when its Node is deleted. A restore rewinds
// Kubernetes, so only a Node that was seen in this epoch can go missing.
func (a *admission) followNodes(seen KubernetesNodes) error {
	if seen.Cluster != a.Epoch.Cluster {
		return NotNowError{"the Nodes were read before the latest restore or recovery"}
	}
	for _, k := range seen.Nodes {
		n := a.Node(k.Node)
		if n == nil || n.Leaving != "" {
			continue
		}
		if n.Object.SeenIn == seen.Cluster && n.Object.UID != k.UID && a.othersStay(n) {
			n.Leaving, n.Hold = "its Node was deleted", ""
			a.finish(n, cluster.StepHold).note("RemovalRequested", n, "the Node %s was deleted, so its member leaves", n.Name)
			continue
		}
		n.Object = cluster.NodeObject{}
		if k.UID != "" {
			n.Object = cluster.NodeObject{UID: k.UID, SeenIn: seen.Cluster}
		}
		if k.Cordoned && !n.Cordoned {
			a.note(cordonEvent, n, "%s is cordoned", n.Name)
		}
		n.Cordoned = k.Cordoned
	}
	if slices.Equal(a.Nodes, a.v.rec.Nodes) {
		return a.already("the Nodes are unchanged")
	}
	return nil
}

// othersStay reports whether the data outlives a node's leaving.
func (a *admission) othersStay(n *cluster.Node) bool {
	return slices.ContainsFunc(a.Nodes, func(m cluster.Node) bool {
		return m.ID != n.ID && m.Votes() && m.Leaving == "" && m.Removing == ""
	})
}

// podPatience is how long the kubelet may take to replace etcd's pod.
const podPatience = 90 * time.Second

// inPod reports whether a node that answers runs etcd in a static pod. An arbiter
// has no API server to tell by.
func (v *view) inPod(n *cluster.Node) bool {
	return v.apiServer(n) != nil || v.arbiter(n) && v.target().Config.Image != ""
}

// replacingPod reports whether a member is away because its step gave it a new manifest.
func (v *view) replacingPod(n *cluster.Node) bool {
	k := v.keeper(n) // A keeper may report that etcd runs before a probe has reached it.
	return v.inPod(n) && (k == nil || k.State == cluster.KeeperRunning) && (v.restarting(n) || v.changingHands(n)) &&
		v.since(v.sighting(n).EtcdSilence.Since) < podPatience
}

// takeoverWaits reports whether to leave alone, for now, a second voter that
// kubeadm runs. Replacing its pod would cost the quorum, and nobody asked for that.
func (v *view) takeoverWaits(n *cluster.Node) bool {
	return n.Unmanaged && v.inPod(n) && !v.restarting(n) && len(v.voters()) == 2 &&
		v.target().Complete && n.Run >= max(v.rec.RestartFrom, n.RestartFrom) && v.rec.Releasing == ""
}
