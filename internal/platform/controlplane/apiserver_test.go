package controlplane

import (
	"testing"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/sys/store"
)

func at(host string) cluster.Address { return cluster.Address{Host: host, Port: cluster.DefaultPort} }

func TestEtcdServersFollowTheVotersAndGoBackToTheUsers(t *testing.T) {
	const local = "https://127.0.0.1:2379"
	dir, kube := store.Dir(t.TempDir()), kubeadm.Dir(t.TempDir())
	pod, err := kubeadm.ReadPod("../kubeadm/testdata/kube-apiserver.yaml")
	if err != nil {
		t.Fatal(err)
	}
	record := &cluster.Record{Step: &cluster.Step{Number: 1}, Nodes: []cluster.Node{
		{Member: 2, Address: at("10.0.0.2")},
		{Member: 1, Address: at("10.0.0.1")},
		{Member: 3, Address: at("10.0.0.3"), Learner: true},
		{Address: at("10.0.0.4")},
	}}
	check := func(want string) {
		t.Helper()
		// A new care each time, as after a restart of the agent.
		n := &care{dir: dir, kube: kube, address: at("10.0.0.1")}
		// The record that orders the restart counts, though the certificates may lag behind it.
		if err := n.Follow(new(cluster.Record)); err != nil {
			t.Fatal(err)
		}
		n.RestartAPIServer(record)
		if err := n.rewrite(pod); err != nil {
			t.Fatal(err)
		}
		if got, _ := kubeadm.Flag(pod, serversFlag); got != want {
			t.Fatalf("--etcd-servers=%s, want %s", got, want)
		}
	}

	check(local)
	record.Spec.Kubernetes.EtcdServers = v1alpha1.AllVoters
	check("https://10.0.0.1:2379,https://10.0.0.2:2379")
	record.Nodes[0].Removing, record.Nodes[2].Learner = "it is leaving", false
	check("https://10.0.0.1:2379,https://10.0.0.3:2379")
	record.Spec.Kubernetes.EtcdServers = v1alpha1.LocalEtcdServer
	check(local)
	kubeadm.SetFlag(pod, serversFlag, "https://mine:2379")
	check("https://mine:2379")
}

func TestOnlyLocal(t *testing.T) {
	for servers, want := range map[string]bool{
		"https://127.0.0.1:2379":                       true,
		"https://[::1]:2379,https://localhost:2379":    true,
		"https://10.0.0.1:2379":                        true,
		"https://127.0.0.1:2379,https://10.0.0.2:2379": false,
	} {
		if got := onlyLocal(servers, at("10.0.0.1")); got != want {
			t.Errorf("onlyLocal(%s) = %v", servers, got)
		}
	}
}

func TestTheAPIServerIsJudgedWithoutWaitingForAPass(t *testing.T) {
	kube := kubeadm.Dir(t.TempDir())
	pod, err := kubeadm.ReadPod("../kubeadm/testdata/kube-apiserver.yaml")
	if err != nil {
		t.Fatal(err)
	}
	pod.Annotations[kubeadm.APIServerEndpoint] = "127.0.0.1:0"
	if _, err := kubeadm.WritePod(kube.Manifest(kubeadm.APIServer), pod); err != nil {
		t.Fatal(err)
	}
	record := &cluster.Record{Nodes: []cluster.Node{{Member: 1, Address: at("10.0.0.1")}}}
	n := &care{dir: store.Dir(t.TempDir()), kube: kube, address: at("10.0.0.1")}
	if err := n.Follow(record); err != nil {
		t.Fatal(err)
	}
	if got := n.APIServer(record); got == nil || got.Stale != "" || !got.Local {
		t.Errorf("an agent that has just started reports %+v", got)
	}
	changed := *record
	changed.Spec.Kubernetes.EtcdServers = v1alpha1.AllVoters
	if got := n.APIServer(&changed); got == nil || got.Stale == "" || !got.Local {
		t.Errorf("under a new spec it reports %+v", got)
	}
}
