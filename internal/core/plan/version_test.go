package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
)

// running returns a control plane whose members all run an etcd from its official image.
func running(t *testing.T, version string) *controlPlane {
	t.Helper()
	c := upgraded(t)
	c.rec.Spec.Etcd.Image = imageOf(version)
	c.rec.Revisions[0].Config, c.rec.Revisions[0].Version = c.rec.Spec.Etcd, c.version(version)
	for _, s := range c.obs.Nodes {
		s.Etcd.Version = c.version(version)
	}
	return c
}

func imageOf(version string) string { return "registry.example:5000/etcd:" + version + "-0" }

func (c *controlPlane) version(text string) cluster.Version {
	c.Helper()
	version, err := cluster.ParseVersion(text)
	if err != nil {
		c.Fatal(err)
	}
	return version
}

// apply asks for an image that holds the given etcd, and returns the refusal.
func (c *controlPlane) apply(by, image, version string) string {
	spec := c.rec.Spec
	spec.Etcd.Image = image
	rec, _, err := plan.Admit(c.rec, &c.obs, plan.Request{By: by, Level: cluster.CurrentLevel, Apply: &plan.Apply{Spec: spec, Version: c.version(version)}})
	if err != nil {
		return err.Error()
	}
	c.write(rec)
	return ""
}

func (c *controlPlane) warned(kind string) bool {
	return slices.ContainsFunc(c.rec.Events, func(e cluster.Event) bool { return e.Kind == kind && e.Warning })
}

func TestAnUpgradeThatKubeadmHasBegunGoesOnFromAnyPatch(t *testing.T) {
	for _, tc := range []struct {
		from, to, want string
		warns          bool
	}{
		{"3.5.21", "3.6.5", "revision 2 (etcd 3.6.5)", true},
		{"3.6.8", "3.7.0", "revision 2 (etcd 3.7.0)", true},
		{"3.5.32", "3.6.5", "revision 2 (etcd 3.6.5)", false},
		{"3.5.21", "3.7.0", "skips a minor version", false},
	} {
		c := running(t, tc.from)
		c.rec.Node("n2").Unmanaged = true
		c.obs.Nodes["n2"].Agent.Handover = cluster.Handover{Foreign: true, Import: &cluster.Import{Key: "new", Base: 1, Version: c.version(tc.to)}}
		if c.next(tc.want); c.warned("UpgradeFromOldPatch") != tc.warns {
			t.Errorf("from %s to %s the events are %v", tc.from, tc.to, c.rec.Events)
		}
	}
}

func TestApplyKeepsItsFloorUntilAMemberRunsTheNewerEtcd(t *testing.T) {
	c := running(t, "3.5.21")
	if refusal := c.apply("a person", imageOf("3.6.5"), "3.6.5"); !strings.Contains(refusal, "go to 3.5.32") {
		t.Errorf("the refusal is %q", refusal)
	}
	c.obs.Nodes["n3"].Etcd.Version = c.version("3.6.5")
	if refusal := c.apply("a person", imageOf("3.6.5"), "3.6.5"); refusal != "" || !c.warned("UpgradeFromOldPatch") {
		t.Errorf("the refusal is %q, and the events %v", refusal, c.rec.Events)
	}
}

func TestTheResourceDowngradesOnlyToTheVersionThatItAllows(t *testing.T) {
	for _, tc := range []struct {
		by, to, allowed string
		refused         bool
	}{
		{plan.ByResource, "3.6.5", "", true},
		{plan.ByResource, "3.5.32", "", true},
		{plan.ByResource, "3.5.32", "3.6", true},
		{plan.ByResource, "3.6.5", "3.6.4", true},
		{plan.ByResource, "3.6.15", "3.6.1", true},
		{plan.ByResource, "3.6.5", "3.6.5", false},
		{plan.ByResource, "3.5.32", "3.5", false},
		{plan.ByResource, "3.6.18", "", false},
		{"a person", "3.5.32", "", false},
	} {
		c := running(t, "3.6.17")
		c.rec.Spec.Kubernetes.AllowDowngradeTo = tc.allowed
		want := ""
		if tc.refused {
			want = fmt.Sprintf("etcd 3.6.17 runs, and the resource asks for the older %s; mend spec.etcd.image, or to downgrade set spec.kubernetes.allowDowngradeTo to %[1]q", tc.to)
		}
		if got := c.apply(tc.by, imageOf(tc.to), tc.to); got != want {
			t.Errorf("%+v: the refusal is %q", tc, got)
		}
	}
}

func TestTheResourceTakesBackAnUpgradeOnlyBeforeItBegins(t *testing.T) {
	for _, begun := range []bool{false, true} {
		c := running(t, "3.6.17")
		if refusal := c.apply(plan.ByResource, imageOf("3.7.4"), "3.7.4"); refusal != "" {
			t.Fatal(refusal)
		}
		if begun {
			c.obs.Nodes["n3"].Etcd.Version = c.version("3.7.4")
		}
		if refusal := c.apply(plan.ByResource, imageOf("3.6.17"), "3.6.17"); strings.Contains(refusal, "etcd 3.7.4 runs") != begun {
			t.Errorf("begun: %t, and the refusal is %q", begun, refusal)
		}
	}
}

func TestANewImageNeedsAVersionAsItsTag(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("ab", 32)
	for image, refused := range map[string]bool{
		"registry.example:5000/etcd" + digest:          true,
		"registry.example:5000/etcd":                   true,
		"etcd:latest":                                  true,
		"etcd:3.6":                                     true,
		"registry.example:5000/etcd:3.6.17-0" + digest: false,
		"etcd:v3.6.17":                                 false,
		"etcd:v3.6.17_vendor.1":                        false,
	} {
		if refusal := running(t, "3.6.17").apply("a person", image, "3.6.17"); strings.Contains(refusal, "as its tag") != refused {
			t.Errorf("%s: the refusal is %q", image, refusal)
		}
	}
	c := running(t, "3.6.17")
	c.rec.Revisions[0].Config.Image, c.rec.Spec.Etcd.ExtraArgs = "etcd"+digest, map[string]string{"max-wals": "3"}
	if refusal := c.apply("a person", "etcd"+digest, "3.6.17"); refusal != "" {
		t.Errorf("the image that runs already: %s", refusal)
	}
}

func TestStatusNeedsNoLeaderLateInAnUpgrade(t *testing.T) {
	c := newControlPlane(t)
	newer := cluster.Version{Major: 3, Minor: 7}
	c.rec.Revisions, c.rec.Target = append(c.rec.Revisions, cluster.Revision{Number: 2, Version: newer}), 2
	spare := c.rec.Node("n3")
	spare.Member, c.obs.List = 0, nil
	for _, s := range c.obs.Nodes {
		s.Etcd.Version, s.Etcd.Leader = newer, 0
	}
	if next := plan.Status(c.rec, &c.obs).Next; !strings.Contains(next, "elect a leader") {
		t.Errorf("status says %q", next)
	}
}
