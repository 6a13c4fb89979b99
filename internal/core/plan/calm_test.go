package plan_test

import (
	"fmt"
	"testing"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
)

func TestEveryAgentAndMemberHasAWatcherElsewhere(t *testing.T) {
	const nodes = 6
	for members := range 1 << nodes {
		rec := new(cluster.Record)
		for i := range nodes {
			rec.Nodes = append(rec.Nodes, cluster.Node{ID: cluster.NodeID(fmt.Sprint(i)), Member: cluster.MemberID(members & (1 << i))})
		}
		agents, watched := map[cluster.NodeID]bool{}, map[cluster.NodeID]bool{}
		for _, n := range rec.Nodes {
			agent, member := plan.Neighbours(rec, n.ID)
			if agent == n.ID || member == n.ID {
				t.Errorf("with the members %06b, node %s watches itself", members, n.ID)
			}
			agents[agent], watched[member] = true, true
		}
		for _, n := range rec.Nodes {
			if !agents[n.ID] || watched[n.ID] != (n.Member != 0) {
				t.Errorf("with the members %06b, node %s has its agent watched: %t, and its member: %t", members, n.ID, agents[n.ID], watched[n.ID])
			}
		}
	}
}
