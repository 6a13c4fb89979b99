package operator

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/sys/store"
)

const (
	// arbiterLabel is OpenShift's.
	arbiterLabel = "node-role.kubernetes.io/arbiter"
	// machineAnnotation is what Cluster API puts on the Node of each Machine.
	machineAnnotation = "cluster.x-k8s.io/machine"
)

func marksOf(node *corev1.Node) cluster.Marks {
	return cluster.Marks{
		Arbiter:    metav1.HasLabel(node.ObjectMeta, arbiterLabel),
		ClusterAPI: metav1.HasAnnotation(node.ObjectMeta, machineAnnotation),
	}
}

// syncMarks is every operator's job: its node's marks follow the Node. A node that
// is in no cluster has none, so a release leaves none behind.
func (o *operator) syncMarks(ctx context.Context) error {
	if !store.Exists(store.OS, o.Dir.Record()) {
		return store.WriteMarks(store.OS, o.Dir, cluster.Marks{})
	}
	nodes, err := o.kube.controlPlane(ctx)
	if err != nil || nodes[o.Node] == nil {
		return err
	}
	return store.WriteMarks(store.OS, o.Dir, marksOf(nodes[o.Node]))
}
