package plan

import (
	"slices"

	"quorate.dev/quorate/internal/core/cluster"
)

// warnings returns the risks that do not make the cluster Degraded, worst first.
func (v *view) warnings() []*problem {
	return slices.DeleteFunc([]*problem{
		v.cordonedVoters(),
	}, func(p *problem) bool { return p == nil })
}

func (v *view) cordonedVoters() *problem {
	cordoned := filter(v.voters(), func(n *cluster.Node) bool { return n.Cordoned })
	if len(cordoned) == 0 {
		return nil
	}
	return &problem{reason: "NodeCordoned", message: "a cordon keeps " + names(cordoned) + " from being replaced", advice: "run `kubectl uncordon` when the work there is done"}
}
