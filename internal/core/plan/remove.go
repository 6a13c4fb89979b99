package plan

import (
	"fmt"
	"slices"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
)

// startPatience is how long a member that is starting is not taken for dead.
const startPatience = 15 * time.Minute

// ordersPatience is how long a slow disk may keep a new learner's orders from its keeper.
const ordersPatience = 2 * time.Minute

// beginRemoval records a removal. There is no way back from it.
func (v *view) beginRemoval(e *edit, n *cluster.Node, why string) *edit {
	e.Node(n.ID).Removing = why
	return e.begin(cluster.Step{Kind: cluster.StepRemove, Reason: why}, n)
}

// remove begins the removal of a node's member if the quorum survives it.
func (v *view) remove(e *edit, n *cluster.Node, why string) *Decision {
	if n.Learner || v.removable(n) {
		return v.beginRemoval(e, n, why).write()
	}
	return v.cannotRemove(n)
}

func (v *view) cannotRemove(n *cluster.Node) *Decision {
	// Removals are made one at a time, so only one of those that are down can be discounted.
	staying := filter(v.voters(), not(removing))
	if down := filter(staying, v.unhealthy); removing(n) && len(down) > 0 && len(staying)-len(down) < cluster.Quorum(len(staying)-1) {
		return stuck("the quorum rests on voters that are being removed, which cannot be taken back; bring back %s, "+
			"or save the data with `quorate backup create` and run `quorate restore`", names(down))
	}
	return wait("removing %s now would cost the quorum: %s", n.Name, v.blame(filter(without(v.voters(), n), not(v.reliable))))
}

func (v *view) carryOnRemove(n *cluster.Node) *Decision {
	if !n.Learner && !v.removable(n) {
		return v.blockedRemoval(n)
	}
	if d := v.clearOthers(n); d != nil {
		return d
	}
	if d := v.stepAside(n); d != nil {
		return d
	}
	return v.act(Action{Kind: RemoveMember, Member: n.Member}, "%s", v.describe(v.rec.Step))
}

// blockedRemoval lends the slot to the repair that the removal waits for, even
// another removal. The removal stays recorded, and resumeRemoval comes back to it.
func (v *view) blockedRemoval(n *cluster.Node) *Decision {
	if other := v.choose(); other.begins(v.rec) {
		return other
	}
	return v.cannotRemove(n)
}

func (v *view) resumeRemoval() *Decision {
	// A removal that lends the slot must not take it straight back.
	waiting := v.nodes(func(n *cluster.Node) bool {
		return removing(n) && (v.rec.Step == nil || v.rec.Step.Kind != cluster.StepRemove || v.rec.Step.Node != n.ID)
	})
	return firstToAct(waiting, func(n *cluster.Node) *Decision { return v.remove(v.edit(), n, n.Removing) })
}

// firstToAct returns the first node's decision that does something, or else the
// first that waits.
func firstToAct(nodes []*cluster.Node, decide func(*cluster.Node) *Decision) *Decision {
	var waiting *Decision
	for _, n := range nodes {
		switch d := decide(n); {
		case d != nil && d.acts():
			return d
		case waiting == nil:
			waiting = d
		}
	}
	return waiting
}

// lost reports whether the node's keeper has proven its member's data lost.
func (v *view) lost(n *cluster.Node) bool { return v.keeper(n) != nil && v.keeper(n).Lost }

func (v *view) rebuildLost() *Decision {
	return firstToAct(filter(v.stayingMembers(), v.lost), func(n *cluster.Node) *Decision {
		return v.rebuild(n, "its data is lost ("+v.keeper(n).Reason+")")
	})
}

// rebuild replaces a node's member with a new one on the same node.
func (v *view) rebuild(n *cluster.Node, why string) *Decision {
	if !n.Learner && len(v.voters()) == 1 {
		return stuck("%s is the only voter and %s; before its etcd ends, save what it serves with `quorate backup create --to DIR`, then run `quorate restore`", n.Name, why)
	}
	e := v.edit()
	if n.Learner && n.Rebuild {
		e.setBack(n, why)
	}
	e.Node(n.ID).Rebuild = true
	return v.remove(e, n, why)
}

func (v *view) withdrawLearner() *Decision {
	own := prefer(v.ownLearners(), v.following)
	for _, n := range filter(v.learners(), not(removing)) {
		patience := v.rec.Stretch(learnerPatience)
		if n.Agentless {
			patience = max(patience, v.rec.Spec.Repair.ReplaceAfterOrDefault())
		}
		_, why := v.health(n)
		switch {
		case n.Leaving != "":
			return v.beginRemoval(v.edit(), n, n.Leaving).write()
		case v.witnessed(v.down(n)) > patience:
			why = "the learner never caught up (" + why + ")"
			return v.beginRemoval(v.edit().setBack(n, why), n, why).write()
		case n.Agentless:
		case n.Unmanaged && v.following(n):
		case slices.Index(own, n) >= v.short():
			return v.beginRemoval(v.edit(), n, "no further voter is wanted").write()
		case !slices.Contains(v.obs.List.ByID(n.Member).PeerURLs, v.peerURL(n)):
			// Before 3.6.12, changing a learner's peer URL promoted it.
			return v.beginRemoval(v.edit(), n, "its address changed while it was a learner").write()
		}
	}
	return nil
}

// down returns for how long a member has been out of service, not counting a
// start or a defragmentation that is still under way.
func (v *view) down(n *cluster.Node) time.Duration {
	s := v.sighting(n)
	out := min(max(v.since(s.EtcdSilence.Since), v.since(s.AdriftSince)), v.since(n.Since).Abs())
	k := v.keeper(n)
	working := k != nil && k.State == cluster.KeeperStarting && k.Crashes == 0 || v.busy(n)
	if s.EtcdSilence.Local || working && out < startPatience || v.awaitsOrders(n) && out < ordersPatience {
		return 0
	}
	return out
}

// witnessed returns the part of an outage that can justify a removal. While the observer
// heard no majority, the fault may have been its own, and afterwards some answer first.
func (v *view) witnessed(outage time.Duration) time.Duration {
	if v.obs.IsolatedUntil.IsZero() {
		return outage
	}
	return min(outage, v.since(v.obs.IsolatedUntil))
}

// awaitsOrders reports whether a learner's etcd has not been tried yet, and nothing stands in its way.
func (v *view) awaitsOrders(n *cluster.Node) bool {
	a := v.agent(n)
	return n.Learner && a != nil && a.Keeper != nil && a.Keeper.State == cluster.KeeperIdle && a.Keeper.Reason == "" && v.ailment(n) == ""
}

// leaves says why a voter should leave, or returns nothing.
func (v *view) leaves(n *cluster.Node) string {
	relief := bootstrapVoters
	if v.rec.Spec.Voters != nil {
		relief = v.wanted()
	}
	if n.Leaving == "" && n.Bootstrap && len(filter(v.countedVoters(), v.following)) >= relief {
		return fmt.Sprintf("it is the bootstrap member, and %d other voters are healthy", relief)
	}
	return n.Leaving
}

// removeLeaver lets a live voter go only after its replacement votes. A dead one
// goes first, since etcd takes no new member beside it.
func (v *view) removeLeaver() *Decision {
	leavers := filter(v.voters(), func(n *cluster.Node) bool { return n.Removing == "" && v.leaves(n) != "" })
	return firstToAct(prefer(leavers, not(v.following), not(v.leads)), func(n *cluster.Node) *Decision {
		coming := len(v.ownLearners()) > 0 || slices.ContainsFunc(v.spares(), func(s *cluster.Node) bool {
			return v.unready(s) == nil || v.unready(s).Due && s.Setback == nil
		})
		if v.short() > 0 && coming && !v.unhealthy(n) {
			return nil
		}
		return v.removeUnhurried(n, v.leaves(n))
	})
}

func (v *view) replaceDead() *Decision {
	after := v.rec.Spec.Repair.ReplaceAfterOrDefault()
	dead := filter(v.voters(), func(n *cluster.Node) bool { return n.Removing == "" && v.unhealthy(n) && !v.lost(n) })
	return firstToAct(dead, func(n *cluster.Node) *Decision {
		// A spare that already has an empty seat to fill is no replacement, unless
		// this voter is what keeps it out.
		ready := len(v.candidates())
		roomToAdd := len(filter(v.voters(), not(v.unhealthy))) >= cluster.Quorum(len(v.voters())+1)
		if roomToAdd && v.rec.Spec.Voters != nil {
			ready -= max(0, v.short()-len(v.ownLearners()))
		}
		switch down := v.witnessed(v.unexplained(n)); {
		case v.diskWait(n).Fault != "":
			// Its data is not known to be at fault, and it returns by itself.
			return remark("%s keeps its seat while it waits for its disk", n.Name)
		case n.Cordoned:
			return remark("%s is down, and is not replaced while it is cordoned", n.Name)
		case ready <= 0:
			return remark("%s is down and no spare is ready; bring it back, join a spare, or run `quorate remove %[1]s`", n.Name)
		case down < after:
			return remark("%s is down; %s replaces it in %s, or at once after `quorate remove %[1]s`", n.Name, v.candidates()[0].Name, rounded(after-down))
		}
		why := fmt.Sprintf("it has been down for %s, and a spare is ready", rounded(after))
		return v.remove(v.edit().setBack(n, "its member was replaced for being down"), n, why)
	})
}

func (v *view) shrink() *Decision {
	if v.short() >= 0 {
		return nil
	}
	voters := slices.Clone(v.countedVoters())
	slices.Reverse(voters)
	n := prefer(voters, not(tied), not(v.following), cordoned, not(v.leads))[0]
	if health, _ := v.health(n); health == v1alpha1.Unknown {
		return wait("waiting to learn whether %s is down before choosing a voter to become a spare", n.Name)
	}
	return v.removeUnhurried(n, fmt.Sprintf("the spec wants %d voters", v.wanted()))
}
