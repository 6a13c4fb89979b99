package plan

import "quorate.dev/quorate/internal/cluster"

// held reports whether a node has the slot for maintenance.
func (v *view) held(n *cluster.Node) bool {
	return v.rec.Step != nil && v.rec.Step.Kind == cluster.StepHold && v.rec.Step.Node == n.ID
}

func (v *view) beginHold() *Decision {
	for _, n := range v.nodes(func(n *cluster.Node) bool { return n.Hold != "" }) {
		if why := v.cannotStop(n, true); why != "" && n.Member != 0 {
			return wait("%s cannot go down for maintenance yet: %s", n.Name, why)
		}
		return v.edit().begin(cluster.Step{Kind: cluster.StepHold, Reason: n.Hold}, n).write()
	}
	return nil
}

func (v *view) carryOnHold(n *cluster.Node) *Decision {
	if d := v.stepAside(n); d != nil && d.acts() {
		return d.yielding(false)
	}
	return wait("%s is held for maintenance, and no other step or repair begins until `quorate maintenance end %[1]s`", n.Name)
}
