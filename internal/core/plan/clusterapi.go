package plan

import (
	"errors"
	"slices"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
)

// Cluster API's KubeadmControlPlane has a hand in etcd too: it holds the CA in a
// Secret of its own, and removes each member for which it finds no Machine.

var errClusterAPIHoldsCA = errors.New("the nodes belong to Cluster API, which keeps etcd's CA in a Secret of its own: " +
	"with another CA it could not check or remove members, and new Machines could not join")

func (v *view) underClusterAPI() bool {
	return slices.ContainsFunc(v.all, func(n *cluster.Node) bool { return v.agent(n) != nil && v.agent(n).Marks.ClusterAPI })
}

// unrenewableCA tells of a rotation that would have begun, years before it needs a person.
func (v *view) unrenewableCA() *problem {
	if !v.underClusterAPI() || !v.caIsOld() {
		return nil
	}
	return &problem{
		reason:  "CANotRenewed",
		message: "etcd's CA expires on " + v.rec.Trust.Signer.NotAfter.Format(time.DateOnly) + ", and is not rotated because Cluster API holds it",
		advice:  "move to a new cluster before then",
	}
}

// mistakenForStray reports whether a member that has vanished was one that quorate
// had just added. Until it starts it has no name, so Cluster API finds no Machine
// for it. If its Machine is really going, the deletion of the Node will say so.
func (v *view) mistakenForStray(n *cluster.Node) bool {
	return n.Learner && !n.Unmanaged && v.underClusterAPI()
}
