package plan_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
)

// controlPlane is three calm voters, each beside a ready API server. n1 leads.
type controlPlane struct {
	*testing.T

	rec *cluster.Record
	obs cluster.Observation
}

func newControlPlane(t *testing.T) *controlPlane {
	t.Helper()
	return controlPlaneOf(t, 3)
}

func controlPlaneOf(t *testing.T, voters int) *controlPlane {
	t.Helper()
	const id = 0xc1
	version := cluster.Version{Major: 3, Minor: 6}
	c := &controlPlane{T: t, rec: plan.Found(v1alpha1.Spec{}, cluster.Node{}, id, version, cluster.Trust{})}
	c.rec.Nodes = nil
	c.obs = cluster.Observation{At: time.Unix(1e9, 0), Self: "n1", List: &cluster.MemberList{Cluster: id}, Nodes: map[cluster.NodeID]cluster.Sighting{}}
	for i := 1; i <= voters; i++ {
		name := fmt.Sprint("n", i)
		n := cluster.Node{ID: cluster.NodeID(name), Name: name, Address: cluster.Address{Host: name, Port: 2379}, Member: cluster.MemberID(i), Revision: 1, Tied: true}
		c.rec.Nodes = append(c.rec.Nodes, n)
		c.obs.List.Members = append(c.obs.List.Members, cluster.Member{ID: n.Member, Name: name, PeerURLs: []string{n.Address.PeerURL()}})
		c.obs.Nodes[n.ID] = cluster.Sighting{
			Serving: true,
			Etcd:    &cluster.EtcdStatus{Cluster: id, Member: n.Member, Leader: 1, Version: version},
			Agent: &cluster.Report{
				Node: n.ID, Name: name, Address: n.Address, Prepared: []int64{1}, APIServer: &cluster.APIServer{Ready: true, Local: true},
				Keeper: &cluster.KeeperStatus{State: cluster.KeeperRunning, Member: n.Member, Revision: 1, Address: n.Address},
			},
		}
	}
	c.write(c.rec)
	return c
}

func (c *controlPlane) write(rec *cluster.Record) {
	if rec != nil {
		c.rec = rec
	}
	for _, s := range c.obs.Nodes {
		if s.Agent != nil {
			s.Agent.Record = c.rec.Position()
		}
	}
}

func (c *controlPlane) next(want string) {
	c.Helper()
	d := plan.Next(c.rec, &c.obs)
	if !strings.Contains(d.Says, want) {
		c.Fatalf("the planner says %q, not %q", d.Says, want)
	}
	c.write(d.Record)
}

// see reports the UIDs of the Nodes n1, n2 and n3, and returns who is leaving.
func (c *controlPlane) see(uids ...string) (leaving string) {
	c.Helper()
	seen := plan.KubernetesNodes{Cluster: c.rec.Epoch.Cluster}
	for i, uid := range uids {
		seen.Nodes = append(seen.Nodes, plan.KubernetesNode{Node: c.rec.Nodes[i].ID, UID: uid})
	}
	rec, _, err := plan.Admit(c.rec, &c.obs, plan.Request{Nodes: &seen})
	if err != nil {
		c.Fatal(err)
	}
	c.write(rec)
	for _, n := range c.rec.Nodes {
		if n.Leaving != "" {
			leaving += n.Name
		}
	}
	return leaving
}

func TestOnlyANodeSeenInThisEpochCanBeDeleted(t *testing.T) {
	for name, c := range map[string]struct {
		restored bool
		after    []string
		want     string
	}{
		"deleted":                   {false, []string{"a", "", ""}, "n2"},
		"deleted and created again": {false, []string{"a", "other", ""}, "n2"},
		"rewound by a restore":      {true, []string{"older", "", ""}, ""},
	} {
		cp := newControlPlane(t)
		cp.see("a", "b", "")
		if c.restored {
			cp.rec.Node("n1").Object.SeenIn, cp.rec.Node("n2").Object.SeenIn = 0xc0, 0xc0
		}
		if got := cp.see(c.after...); got != c.want {
			t.Errorf("%s: %q leave, want %q", name, got, c.want)
		}
	}
}

func TestTheLastVoterOutlivesItsNode(t *testing.T) {
	c := newControlPlane(t)
	c.see("a", "b", "c")
	if got := c.see("", "", ""); got != "n1n2" {
		t.Errorf("%q leave", got)
	}
}

func TestUnchangedOrOutdatedNodesWriteNothing(t *testing.T) {
	c := newControlPlane(t)
	c.see("a", "b", "c")
	before := c.rec.Position()
	if c.see("a", "b", "c"); c.rec.Position() != before {
		t.Error("the same Nodes made a new record")
	}
	_, _, err := plan.Admit(c.rec, &c.obs, plan.Request{Nodes: &plan.KubernetesNodes{Cluster: 0xc0}})
	if !errors.As(err, new(plan.NotNowError)) {
		t.Errorf("Nodes from before a restore: %v", err)
	}
}

func TestAPIServersRestartInTurnBeforeTheCAMovesOn(t *testing.T) {
	c := newControlPlane(t)
	c.rec.Trust.Phase = cluster.DroppingOld
	first, second := c.obs.Nodes["n1"].Agent.APIServer, c.obs.Nodes["n2"].Agent.APIServer
	first.Stale, second.Stale = "new CAs", "new CAs"

	c.next("restart the API server on n1")
	if d := plan.Next(c.rec, &c.obs); d.By != "n1" || d.Action == nil || d.Action.Kind != plan.RestartAPIServer {
		t.Fatalf("decided %+v", d)
	}
	*first = cluster.APIServer{Local: true, Step: c.rec.Step.Number}
	c.next("waiting for the API server on n1")
	first.Ready = true
	c.next("the API server on n1 is back")

	first.Ready = false
	c.next("the one on n1 is not ready")
	first.Ready = true
	c.next("restart the API server on n2")
	second.Stale = ""
	c.next("the API server on n2 is back")
	c.next("no member trusts the old CA")
}

func TestANodeWhoseAPIServerNeedsItsMemberIsNeverASpare(t *testing.T) {
	c := newControlPlane(t)
	c.rec.Spec.Voters = new(int32(1))
	c.next("nothing to do")
	c.obs.Nodes["n2"].Agent.APIServer.Local = false
	c.next("the API server on n2")
	c.next("remove member 2 of n2")
}

func TestKubeadmsSecondVoterIsNotTakenOverUnasked(t *testing.T) {
	c := newControlPlane(t)
	c.rec.Nodes, c.obs.List.Members = c.rec.Nodes[:2], c.obs.List.Members[:2]
	c.rec.Nodes[1].Unmanaged, c.obs.Nodes["n2"].Agent.Keeper = true, nil
	c.next("n2 is taken over once there is a third voter")
	c.rec.RestartFrom = 1
	c.next("restart n2")
}

func TestARecordedRestartWaitsForKubeadmOnAnotherNode(t *testing.T) {
	c := newControlPlane(t)
	c.rec.RestartFrom = 1
	c.next("restart n2")
	c.obs.Nodes["n3"].Agent.Handover.Busy = "kubeadm is running there"
	c.next("the restart of n2 waits: n3: kubeadm is running there")
	c.obs.At = c.obs.At.Add(time.Minute)
	c.next("put off the restart")
}

func TestACordonHoldsTheOtherAPIServers(t *testing.T) {
	c := newControlPlane(t)
	c.rec.Node("n3").Cordoned, c.obs.Nodes["n2"].Agent.APIServer.Stale = true, "new CAs"
	c.next("the API server on n2 is due to restart, but n3 is cordoned")
	c.obs.Nodes["n2"].Agent.APIServer.Ready = false
	c.next("restart the API server on n2")
}

func TestClusterAPIKeepsTheOldCATrusted(t *testing.T) {
	c := newControlPlane(t)
	c.obs.Nodes["n3"].Agent.Marks.ClusterAPI = true
	c.rec.Trust = cluster.Trust{Phase: cluster.Switched, Other: new(cluster.Authority)}
	if _, _, err := plan.Admit(c.rec, &c.obs, plan.Request{FinishCA: true}); err == nil || !strings.Contains(err.Error(), "Cluster API") {
		t.Errorf("finishing a rotation: %v", err)
	}
	c.rec.Trust = cluster.Trust{Signer: cluster.Authority{NotBefore: c.obs.At.AddDate(-10, 0, 0), NotAfter: c.obs.At.AddDate(0, 0, 20)}}
	if problems := plan.Status(c.rec, &c.obs).Problems; len(problems) != 1 || !strings.Contains(problems[0].Message, "Cluster API") {
		t.Errorf("20 days before the CA expires the problems are %v", problems)
	}
}

func TestAMemberIsNotUnhealthyWhileItsPodIsReplaced(t *testing.T) {
	c := newControlPlane(t)
	agent := c.obs.Nodes["n2"].Agent
	agent.Keeper, agent.Duty = nil, cluster.Duty{Member: 2, Run: 1, Revision: 1}
	for away, want := range map[time.Duration]v1alpha1.Health{20 * time.Second: v1alpha1.Starting, 2 * time.Minute: v1alpha1.Unhealthy} {
		c.obs.Nodes["n2"] = cluster.Sighting{Agent: agent, EtcdSilence: cluster.Silence{Since: c.obs.At.Add(-away)}}
		c.rec.Nodes[1].Since = c.obs.At.Add(-time.Hour)
		if got := plan.Status(c.rec, &c.obs).Members[1].Health; got != want {
			t.Errorf("after %v it is %s, want %s", away, got, want)
		}
	}
}

func TestACordonedNodeIsNotReplaced(t *testing.T) {
	c := newControlPlane(t)
	c.rec.Spec.Voters = new(int32(3))
	c.rec.Nodes[1].Since = c.obs.At.Add(-time.Hour)
	spare := cluster.Node{ID: "n4", Name: "n4", Address: cluster.Address{Host: "n4", Port: 2379}}
	c.rec.Nodes = append(c.rec.Nodes, spare)
	c.obs.Nodes[spare.ID] = cluster.Sighting{Agent: &cluster.Report{Node: spare.ID, Name: spare.Name, Address: spare.Address, Prepared: []int64{1}}}
	cordon := func(on bool) {
		c.obs.Nodes["n2"] = cluster.Sighting{EtcdSilence: cluster.Silence{Since: c.obs.At.Add(-time.Hour)}}
		nodes := plan.KubernetesNodes{Cluster: c.rec.Epoch.Cluster, Nodes: []plan.KubernetesNode{{Node: "n2", UID: "b", Cordoned: on}}}
		rec, _, err := plan.Admit(c.rec, &c.obs, plan.Request{Nodes: &nodes})
		if err != nil {
			t.Fatal(err)
		}
		c.write(rec)
	}
	cordon(true)
	c.next("n2 is down, and is not replaced while it is cordoned")
	cordon(false)
	c.next("remove member 2 of n2")
}

func TestLeadershipStaysForADrainsFirstEvictions(t *testing.T) {
	c := newControlPlane(t)
	nodes := plan.KubernetesNodes{Cluster: c.rec.Epoch.Cluster, Nodes: []plan.KubernetesNode{{Node: "n1", UID: "a", Cordoned: true}}}
	rec, _, err := plan.Admit(c.rec, &c.obs, plan.Request{Nodes: &nodes})
	if err != nil {
		t.Fatal(err)
	}
	c.write(rec)
	c.obs.At = c.obs.At.Add(time.Second)
	c.next("nothing to do")
	c.obs.At = c.obs.At.Add(1500 * time.Millisecond)
	c.next("n1 is cordoned")
}
