package plan_test

import (
	"testing"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
)

// silence has a node give no answer for an hour, and the observer be isolated until just now.
func (c *controlPlane) silence(id cluster.NodeID) {
	silence := cluster.Silence{Since: c.obs.At.Add(-time.Hour)}
	c.obs.Nodes[id] = cluster.Sighting{AgentSilence: silence, EtcdSilence: silence}
	c.rec.Node(id).Since, c.obs.IsolatedUntil = silence.Since, c.obs.At
}

func TestOutageOfAVoterCountsFromTheEndOfIsolation(t *testing.T) {
	c := controlPlaneOf(t, 4)
	c.rec.Spec.Voters, c.obs.List.Members = new(int32(3)), c.obs.List.Members[:3]
	c.rec.Nodes[3].Member, c.rec.Nodes[3].Tied = 0, false
	c.obs.Nodes["n4"] = cluster.Sighting{Agent: c.obs.Nodes["n4"].Agent}
	c.obs.Nodes["n4"].Agent.APIServer = nil
	c.silence("n3")
	c.next("n3 is down; n4 replaces it in 5m")
	c.obs.At = c.obs.At.Add(5 * time.Minute)
	c.next("remove member 3 of n3")
}

func TestLearnerOutlastsTheObserversIsolation(t *testing.T) {
	for name, step := range map[string]*cluster.Step{"catching up": nil, "being promoted": {Kind: cluster.StepPromote, Node: "n4", Member: 4}} {
		t.Run(name, func(t *testing.T) {
			c := controlPlaneOf(t, 4)
			c.rec.Step, c.rec.Nodes[3].Learner, c.obs.List.Members[3].Learner = step, true, true
			c.silence("n4")
			if d := plan.Next(c.rec, &c.obs); d.Record != nil || d.Action != nil {
				t.Fatalf("the planner acts: %s", d.Says)
			}
			c.obs.At = c.obs.At.Add(time.Hour)
			c.next("remove member 4 of n4")
		})
	}
}
