package plan

import "quorate.dev/quorate/internal/core/cluster"

// held reports whether a node has the slot for maintenance.
func (v *view) held(n *cluster.Node) bool {
	return v.rec.Step != nil && v.rec.Step.Kind == cluster.StepHold && v.rec.Step.Node == n.ID
}

// holder returns the node for which a hold has been asked, or nil.
func (v *view) holder() *cluster.Node {
	for i, n := range v.rec.Nodes {
		if n.Hold != "" {
			return &v.rec.Nodes[i]
		}
	}
	return nil
}

func (v *view) beginHold() *Decision {
	n := v.holder()
	if n == nil {
		return nil
	}
	why := v.cannotStop(n, true)
	if why == "" && !v.unhealthy(n) {
		why = v.cordonHolds(n)
	}
	if why != "" && n.Member != 0 {
		return wait("%s cannot go down for maintenance yet: %s", n.Name, why)
	}
	return v.edit().begin(cluster.Step{Kind: cluster.StepHold, Reason: n.Hold}, n).write()
}

func (v *view) carryOnHold(n *cluster.Node) *Decision {
	if d := v.stepAside(n); d != nil && d.acts() {
		return d.yielding(false)
	}
	if d := v.relieveLeader(); d != nil && !v.rec.Spec.Paused {
		return d
	}
	return wait("%s is held for maintenance, and no other step or repair begins until `quorate maintenance end %[1]s`", n.Name)
}
