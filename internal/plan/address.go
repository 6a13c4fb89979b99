package plan

import (
	"slices"

	"quorate.dev/quorate/internal/cluster"
)

// misaddressed reports whether etcd knows a voter by another peer URL than the
// one at which it listens. Until that changes, the voter dials its peers, and
// so still takes part.
func (v *view) misaddressed(n *cluster.Node) bool {
	k := v.keeper(n)
	return !n.Learner && k != nil && k.Address == n.Address &&
		!slices.Contains(v.obs.List.ByID(n.Member).PeerURLs, n.Address.PeerURL())
}

func (v *view) readdress() *Decision {
	for _, n := range filter(v.tended(), v.misaddressed) {
		if v.obs.List.ByPeerURL(n.Address.PeerURL()) == nil {
			return v.edit().begin(cluster.Step{Kind: cluster.StepReaddress, PeerURL: n.Address.PeerURL(), Reason: "its node has moved"}, n).write()
		}
	}
	return nil
}

func (v *view) carryOnReaddress(n *cluster.Node) *Decision {
	url := v.rec.Step.PeerURL
	switch holder := v.obs.List.ByPeerURL(url); {
	case holder != nil && holder.ID == n.Member:
		return v.edit().finish(n, cluster.StepReaddress).note("MemberMoved", n, "member %s of %s is now at %s", n.Member, n.Name, url).write()
	case holder != nil || url != n.Address.PeerURL():
		return v.putOff("%s is no longer the peer URL for %s", url, n.Name)
	}
	return v.act(Action{Kind: UpdatePeerURL, Member: n.Member, PeerURL: url}, "%s", v.describe(v.rec.Step)).yielding(v.overdue(addPatience))
}
