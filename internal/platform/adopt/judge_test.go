package adopt

import (
	"context"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/sys/foreign"
)

func config(flags string) v1alpha1.EtcdConfig {
	return must(configOf(foreign.ParseArgs(strings.Fields(flags)), filepath.Clean))
}

func TestJudge(t *testing.T) {
	for refusal, change := range map[string]func(*plan.Finding){
		"":                          func(f *plan.Finding) { f.Config = config("--snapshot-count=5 --name=b --heartbeat-interval=100") },
		"finish that upgrade":       func(f *plan.Finding) { f.Version.Patch++ },
		"remove the stray member":   func(f *plan.Finding) { f.List.Cluster++ },
		"trust different CAs":       func(f *plan.Finding) { f.CAs = []string{"another"} },
		"is a copy of the other":    func(f *plan.Finding) { f.Node = "a" },
		"both named a":              func(f *plan.Finding) { f.Name = "a" },
		"5 on a and the default on": func(f *plan.Finding) { f.Config = config("") },
	} {
		a := plan.Finding{Node: "a", Name: "a", Config: config("--snapshot-count=5")}
		b := a
		b.Node, b.Name = "b", "b"
		change(&b)
		if _, err := plan.JudgeAdoption([]plan.Finding{a, b}, v1alpha1.Spec{}); (err != nil) != (refusal != "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("got %v, want %q", err, refusal)
		}
	}
}

func TestSpecSettlesADifference(t *testing.T) {
	findings := []plan.Finding{{Node: "a", Name: "a", Config: config("--max-wals=1 --metrics=basic")}, {Node: "b", Name: "b", Config: config("--max-wals=2 --metrics=basic")}}
	spec := must(plan.JudgeAdoption(findings, v1alpha1.Spec{Etcd: config("--max-wals=3")}))
	if diff := cmp.Diff(config("--max-wals=3 --metrics=basic"), spec.Etcd); diff != "" {
		t.Error(diff)
	}
}

func TestMembersThatCannotBeAdopted(t *testing.T) {
	now := cluster.Version{Major: 3, Minor: 6}
	for refusal, status := range map[string]cluster.EtcdStatus{
		"3.4.37 is older than 3.5": {Version: cluster.Version{Major: 3, Minor: 4, Patch: 37}},
		"learner":                  {Version: now, Learner: true},
		"downgrade":                {Version: now, DowngradeTo: cluster.Version{Major: 3, Minor: 5}},
	} {
		if err := checkStatus(&status); err == nil || !strings.Contains(err.Error(), refusal) {
			t.Errorf("got %v, want %q", err, refusal)
		}
	}
}

func TestImportKeepsWhatWasSetThroughQuorate(t *testing.T) {
	before := config("--snapshot-count=10000 --experimental-initial-corrupt-check=true --metrics=basic")
	after := config("--snapshot-count=10000 --feature-gates=InitialCorruptCheck=true --metrics=extensive")
	current := plan.Overlay(before, config("--snapshot-count=500 --quota-backend-bytes=8589934592"))
	want := config("--snapshot-count=500 --quota-backend-bytes=8589934592 --feature-gates=InitialCorruptCheck=true --metrics=extensive")
	before.Image, current.Image, after.Image, want.Image = "3.5", "3.5", "3.6", "3.6"
	version := cluster.Version{Major: 3, Minor: 6}
	got, _, err := imported(t.Context(), &cluster.Revision{Config: current, Version: version}, before, after,
		func(context.Context, v1alpha1.EtcdConfig) (cluster.Version, error) { return version, nil })
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
	if current.ExtraArgs["experimental-initial-corrupt-check"] == "" {
		t.Error("the revision that was merged into has changed")
	}
}

func TestListenersFollowTheNode(t *testing.T) {
	site := Site{Address: cluster.Address{Host: "10.0.0.1", Port: 2379}, Listen: cluster.Listeners{
		Client: []string{"https://127.0.0.1:2379", "https://10.0.0.1:2379"}, Peer: []string{"https://0.0.0.0:2380"},
		Metrics: []string{"http://10.0.0.1:9379"}, AdvertiseClient: []string{"https://10.0.0.1:2379"},
	}}
	if diff := cmp.Diff(site.Listen, site.Listeners(site.Address)); diff != "" {
		t.Error(diff)
	}
	want := cluster.Listeners{
		Client: []string{"https://127.0.0.1:3379", "https://[fd00::2]:3379"}, Peer: []string{"https://0.0.0.0:3380"},
		Metrics: []string{"http://[fd00::2]:9379"}, AdvertiseClient: []string{"https://[fd00::2]:3379"},
	}
	if diff := cmp.Diff(want, site.Listeners(cluster.Address{Host: "fd00::2", Port: 3379})); diff != "" {
		t.Error(diff)
	}
}
