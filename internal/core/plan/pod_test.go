package plan_test

import (
	"fmt"
	"testing"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
)

// stalePod returns voters of which n1 has just restarted for step 5, inside a pod of the old image.
func stalePod(count int) (*cluster.Record, *cluster.Observation) {
	now := time.Unix(1e9, 0)
	rec := &cluster.Record{
		Epoch: cluster.Epoch{Number: 1, Cluster: 0xa}, Target: 2, Revisions: []cluster.Revision{{Number: 1, Complete: true}, {Number: 2}},
		Step: &cluster.Step{Kind: cluster.StepRestart, Number: 5, Node: "n1", Revision: 2, Began: now},
	}
	obs := &cluster.Observation{At: now, Self: "n1", List: new(cluster.MemberList), Nodes: map[cluster.NodeID]cluster.Sighting{}}
	for i := 1; i <= count; i++ {
		n := cluster.Node{ID: cluster.NodeID(fmt.Sprint("n", i)), Name: fmt.Sprint("n", i), Member: cluster.MemberID(i), Revision: 1}
		rec.Nodes = append(rec.Nodes, n)
		obs.Nodes[n.ID] = cluster.Sighting{
			Serving: true, Etcd: &cluster.EtcdStatus{Cluster: 0xa, Member: n.Member, Leader: cluster.MemberID(count)},
			Agent: &cluster.Report{
				Node: n.ID, Time: now, Record: rec.Position(), Epoch: rec.Epoch, Duty: cluster.Duty{Member: n.Member, Revision: 1},
				Keeper: &cluster.KeeperStatus{State: cluster.KeeperRunning, Member: n.Member, Revision: 1},
			},
		}
	}
	own := obs.Nodes["n1"].Agent
	own.Duty = cluster.Duty{Member: 1, Run: 5, Revision: 2}
	own.Keeper = &cluster.KeeperStatus{State: cluster.KeeperStarting, Since: now, Member: 1, Run: 5, Revision: 2, StalePod: true}
	return rec, obs
}

func TestAPodIsReplacedOnlyWhileTheOthersServe(t *testing.T) {
	type change func(*cluster.Record, *cluster.Observation)
	nothing := func(*cluster.Record, *cluster.Observation) {}
	silent := func(_ *cluster.Record, obs *cluster.Observation) {
		obs.Nodes["n2"] = cluster.Sighting{Agent: obs.Nodes["n2"].Agent, EtcdSilence: cluster.Silence{Since: obs.At}}
	}
	for name, c := range map[string]struct {
		voters int
		change change
		want   plan.PodTurn
	}{
		"all serve":         {3, nothing, plan.PodNow},
		"a lone voter":      {1, nothing, plan.PodNow},
		"another is silent": {3, silent, plan.PodStays},
		"another stays down": {3, func(rec *cluster.Record, obs *cluster.Observation) {
			silent(rec, obs)
			obs.Nodes["n1"].Agent.Time = obs.At.Add(time.Minute)
		}, plan.PodLater},
		"kubeadm runs on another": {3, func(_ *cluster.Record, obs *cluster.Observation) {
			obs.Nodes["n2"].Agent.Handover.Busy = "kubeadm is running there"
		}, plan.PodLater},
		"the step is over":       {3, func(rec *cluster.Record, _ *cluster.Observation) { rec.Step = nil }, plan.PodLater},
		"a later step has begun": {3, func(rec *cluster.Record, _ *cluster.Observation) { rec.Step.Number++ }, plan.PodLater},
		"the revision is undone": {3, func(rec *cluster.Record, _ *cluster.Observation) { rec.Target = 1 }, plan.PodLater},
		"the pod has the image":  {3, func(_ *cluster.Record, obs *cluster.Observation) { obs.Nodes["n1"].Agent.Keeper.StalePod = false }, plan.PodStays},
	} {
		rec, obs := stalePod(c.voters)
		c.change(rec, obs)
		if got := plan.ReplacePod(rec, obs); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
