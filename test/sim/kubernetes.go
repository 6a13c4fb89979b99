package sim

import (
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/store"
)

// kubernetesEvery is how many schedules there are to each that draws kubernetesLines too.
const kubernetesEvery = 6

var kubernetesLines = []string{"cordon N", "cordon L", "uncordon N", "mark N arbiter", "mark L arbiter", "mark N"}

// arbiterKeepsLead reports whether an arbiter leads beside a full voter that could.
func (w *World) arbiterKeepsLead() bool {
	arbiter := func(n *node) bool { return n.file(stateDir.Path("arbiter")) != nil }
	leader := w.raft().leader
	return arbiter(leader) && !leader.old && w.find(func(n *node) bool {
		return !arbiter(n) && !n.old && w.serves(n) && w.raft().votes(n.etcd.member)
	}) != nil
}

// cordon tells the agents of a Node, as the operator does.
func (w *World) cordon(n *node, on bool) {
	nodes := plan.KubernetesNodes{Cluster: w.settled.Epoch.Cluster, Nodes: []plan.KubernetesNode{{Node: n.id, UID: n.name, Cordoned: on}}}
	host := w.host()
	receipt, err := call(w, host, rpc.Submit, plan.Request{By: "Kubernetes", Nodes: &nodes})
	w.report(host, receipt, err)
}

// mark leaves a node's marks on its disk, as the operator does.
func (w *World) mark(n *node, marks cluster.Marks) {
	w.outside(func() { _ = store.WriteMarks(disk{&process{w: w, n: n}}, stateDir, marks) }) // The disk may refuse.
}
