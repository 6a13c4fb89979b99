package observe

import (
	"context"
	"testing"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
)

func TestTimeSpentGettingReadyIsNoOutage(t *testing.T) {
	report := func(state cluster.KeeperState, task cluster.Task) *cluster.Report {
		return &cluster.Report{Keeper: &cluster.KeeperStatus{State: state}, Task: task}
	}
	running, starting := report(cluster.KeeperRunning, cluster.Task{}), report(cluster.KeeperStarting, cluster.Task{})
	for name, c := range map[string]struct {
		before, after *cluster.Report
		outage        bool
	}{
		"a start that ends":           {starting, running, false},
		"a defragmentation that ends": {report(cluster.KeeperRunning, cluster.Task{Step: 1}), report(cluster.KeeperRunning, cluster.Task{Step: 1, Done: true}), false},
		"a start that goes on":        {starting, starting, true},
		"a start that fails":          {starting, report(cluster.KeeperWaiting, cluster.Task{}), true},
		"a member that hangs":         {running, running, true},
	} {
		h := &history{agent: &trail{}, etcd: &trail{}}
		h.heard(c.before)
		h.etcd.note(time.Now(), time.Now(), probeTimeout, context.DeadlineExceeded)
		h.heard(c.after)

		var s cluster.Sighting
		obs := &cluster.Observation{At: time.Now().Add(time.Hour)}
		h.sighted(&s, obs, probeTimeout)
		if silent := obs.At.Sub(s.EtcdSilence.Since); silent > 0 != c.outage {
			t.Errorf("after %s, the member counts as silent for %s", name, silent)
		}
	}
}

func TestIsolationEndsWithItsLastRound(t *testing.T) {
	rec := &cluster.Record{Nodes: []cluster.Node{{ID: "a", Member: 1}, {ID: "b", Member: 2}, {ID: "c", Member: 3}, {ID: "l", Member: 4, Learner: true}}}
	var i isolation
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	for _, round := range []struct {
		second    int
		answering string
		want      time.Time
	}{
		{1, "ab", time.Time{}},
		{2, "a", time.Time{}}, // One missed probe.
		{3, "ab", time.Time{}},
		{4, "al", time.Time{}},
		{6, "al", at(6)},
		{9, "a", at(9)},
		{10, "ac", at(9)},
		{20, "a", at(9)},
	} {
		obs := &cluster.Observation{At: at(round.second), Nodes: map[cluster.NodeID]cluster.Sighting{}}
		for _, id := range round.answering {
			obs.Nodes[cluster.NodeID(id)] = cluster.Sighting{Etcd: &cluster.EtcdStatus{}}
		}
		if got := i.note(rec, obs, probeTimeout); !got.Equal(round.want) {
			t.Errorf("at second %d, the isolation ended at %v, not at %v", round.second, got, round.want)
		}
	}
}
