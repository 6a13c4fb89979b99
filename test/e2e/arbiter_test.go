package e2e_test

import (
	"slices"
	"strings"
	"testing"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/test/support/harness"
)

func TestArbiterVotesAndHandsOnLeadership(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 2, "")
	full, arbiter := c.Nodes(), c.Add(1)[0]
	arbiter.Must("join", "--arbiter", c.Token())
	c.Serve(arbiter)
	status := c.WaitVoters(c.Nodes()...)
	if !status.Member(arbiter.Name).Arbiter || status.Member(full[0].Name).Arbiter || !strings.Contains(full[0].Must("status"), "voter (arbiter)") {
		t.Errorf("the status is %s", status)
	}
	w := c.Write()

	// The mark outlives its agent.
	arbiter.Stop()
	arbiter.Start()
	c.Leader().Must("etcdctl", "move-leader", status.Member(arbiter.Name).ID)
	arbiter.WaitStatus("a full voter leads again", func(s harness.Status) bool {
		return s.Settled() && !s.Member(arbiter.Name).Leader &&
			slices.ContainsFunc(arbiter.Events(), func(e cluster.Event) bool { return strings.HasSuffix(e.Message, arbiter.Name+" is an arbiter") })
	})

	lost := c.Leader()
	survivor := harness.Without(full, lost)[0]
	lost.PowerOff()
	survivor.WaitStatus("the other full voter leads", func(s harness.Status) bool { return s.Member(survivor.Name).Leader })
	survivor.Must("etcdctl", "put", "written", "without "+lost.Name)
	lost.Start()
	c.WaitVoters(c.Nodes()...)
	w.Verify()

	arbiter.Must("reset", "--yes")
	arbiter.Must("init")
	if s := arbiter.Status(); s.Member(arbiter.Name).Arbiter {
		t.Errorf("after a reset the status is %s", s)
	}
}
