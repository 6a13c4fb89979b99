package plan_test

import (
	"strings"
	"testing"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/internal/plan"
)

func TestKeeperThatCannotReachAQuorumIsNotToldToRecover(t *testing.T) {
	c := newControlPlane(t)
	agent := c.obs.Nodes["n3"].Agent
	agent.Keeper.State, agent.Keeper.Since, agent.Keeper.Reason = cluster.KeeperRefused, c.obs.At, "run `quorate recover`"
	c.obs.Nodes["n3"] = cluster.Sighting{Agent: agent}

	for after, want := range map[time.Duration]v1alpha1.Health{time.Second: v1alpha1.Starting, time.Minute: v1alpha1.Unhealthy} {
		agent.Time = c.obs.At.Add(after)
		if m := plan.Status(c.rec, &c.obs).Members[2]; m.Health != want || strings.Contains(m.Message, "recover") {
			t.Errorf("after %s it is %s: %s", after, m.Health, m.Message)
		}
	}
}

func TestLoneVoterWithoutALeaderNamesTheWayOut(t *testing.T) {
	c := newControlPlane(t)
	c.rec.Nodes = c.rec.Nodes[:1]
	c.obs.List, c.obs.NoQuorumSince = nil, c.obs.At.Add(-time.Minute)
	c.obs.Nodes["n1"].Etcd.Leader = 0
	c.next("another tool added a voter; start that member, or run `quorate recover`")
}

func TestSetbackStampedByAFastClockEnds(t *testing.T) {
	c := newControlPlane(t)
	spare := &c.rec.Nodes[2]
	spare.Member, spare.Setback = 0, &cluster.Setback{At: c.obs.At.Add(10 * time.Minute), Times: 1}
	c.obs.List.Members = c.obs.List.Members[:2]
	c.next("add n3 as a learner")
}

func TestOnlyALastingLossOfQuorumAsksForRecovery(t *testing.T) {
	c := newControlPlane(t)
	silent := func(id cluster.NodeID, period time.Duration) {
		c.rec.Node(id).Since = c.obs.At.Add(-time.Hour)
		c.obs.Nodes[id] = cluster.Sighting{EtcdSilence: cluster.Silence{Since: c.obs.At.Add(-period)}}
	}
	c.obs.List, c.obs.NoQuorumSince = nil, c.obs.At.Add(-4*time.Second)
	silent("n2", time.Minute)
	silent("n3", 4*time.Second)
	c.next("waiting for n2 and n3")

	c.obs.NoQuorumSince = c.obs.At.Add(-time.Minute)
	c.next("quorate recover")
	silent("n3", time.Second)
	c.next("waiting for n2 and n3")
}
