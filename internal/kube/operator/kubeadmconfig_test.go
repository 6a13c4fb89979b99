package operator

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/sys/store"
)

// kubeadmStory follows a ConfigMap and a record through their changes.
type kubeadmStory struct {
	*testing.T

	config corev1.ConfigMap
	record cluster.Record
}

const kubeadmDocument = `apiVersion: kubeadm.k8s.io/v1beta4
etcd:
  local:
    dataDir: /var/lib/etcd
    later: {kept: 12345678901234567}
imageRepository: k8s
kind: ClusterConfiguration
kubernetesVersion: v1.33.4
unknown: [kept]
`

func adoptKubeadm(t *testing.T, flags map[string]string) *kubeadmStory {
	t.Helper()
	s := &kubeadmStory{T: t, config: corev1.ConfigMap{Data: map[string]string{clusterConfigurationKey: kubeadmDocument}}}
	s.record.Revisions = []cluster.Revision{{
		Number: 1, Complete: true, Version: cluster.Version{Major: 3, Minor: 5, Patch: 21},
		Config: v1alpha1.EtcdConfig{Image: "k8s/etcd:3.5.21-0", ExtraArgs: flags},
	}}
	s.record.Target = 1
	return s
}

func (s *kubeadmStory) revise(change func(*cluster.Revision)) {
	r := *s.record.Revision(s.record.Target)
	r.Number, r.Reason, r.Complete = r.Number+1, "somebody applied it", true
	change(&r)
	s.record.Revisions, s.record.Target = append(s.record.Revisions, r), r.Number
}

func (s *kubeadmStory) run(image, version, reason string) {
	s.revise(func(r *cluster.Revision) {
		r.Config.Image, r.Reason = image, reason
		r.Version, _ = cluster.ParseVersion(version)
	})
}

func (s *kubeadmStory) edit(from, to string) {
	s.Helper()
	text := s.config.Data[clusterConfigurationKey]
	if !strings.Contains(text, from) {
		s.Fatalf("no %q in:\n%s", from, text)
	}
	s.config.Data[clusterConfigurationKey] = strings.Replace(text, from, to, 1)
}

// says runs the job, and compares etcd's repository, tag and flags. A second pass must write nothing.
func (s *kubeadmStory) says(want string) {
	s.Helper()
	before := s.config.DeepCopy()
	changed, err := editKubeadmConfig(&s.config, &s.record)
	if err != nil || changed == (before.String() == s.config.String()) {
		s.Fatalf("changed is %v, with %v, from\n%s\nto\n%s", changed, err, before, &s.config)
	}
	if again, err := editKubeadmConfig(&s.config, &s.record); again || err != nil {
		s.Fatalf("a second pass: %v, %v", again, err)
	}
	text := s.config.Data[clusterConfigurationKey]
	doc, err := parseClusterConfiguration(text)
	if err != nil {
		s.Fatal(err)
	}
	words := []string{doc.local.repository, doc.local.tag}
	for _, arg := range doc.local.args {
		words = append(words, arg.Name+"="+arg.Value)
	}
	if got := strings.Join(strings.Fields(strings.Join(words, " ")), " "); got != want {
		s.Fatalf("got %q, want %q", got, want)
	}
	if strings.Count(text, "kept") != 2 || !strings.Contains(text, "12345678901234567") {
		s.Fatalf("an unknown field is lost:\n%s", text)
	}
}

func TestKubeadmConfigTakesOnlyFlagsThatOutlastAnUpgrade(t *testing.T) {
	s := adoptKubeadm(t, map[string]string{
		"snapshot-count": "10000", "experimental-initial-corrupt-check": "true", "experimental-watch-progress-notify-interval": "5s",
		"compaction-batch-limit": "9", "enable-v2": "false", "client-crl-file": "/etc/crl",
	})
	s.says("")
	if s.config.Data[clusterConfigurationKey] != kubeadmDocument {
		t.Error("the text was rewritten for nothing")
	}
	s.run("k8s/etcd:3.6.5-0", "3.6.5", cluster.ImportedFrom+"n1")
	s.says("compaction-batch-limit=9")
	s.edit("name: compaction", "name: experimental-compaction")
	s.revise(func(r *cluster.Revision) { r.Config.ExtraArgs = map[string]string{"compaction-batch-limit": "8"} })
	s.says("experimental-compaction-batch-limit=9")
}

func TestKubeadmConfigKeepsAnEditButNeverASmallerQuota(t *testing.T) {
	s := adoptKubeadm(t, map[string]string{"max-txn-ops": "512"})
	s.says("max-txn-ops=512")
	s.edit(`"512"`, `"256"`)
	s.says("max-txn-ops=256")

	s.revise(func(r *cluster.Revision) {
		r.Config.Quota, r.Config.ExtraArgs, r.Complete = new(quantity.MustParse("3G")), map[string]string{"max-txn-ops": "64"}, false
	})
	s.says("max-txn-ops=256 quota-backend-bytes=3000000000")
	s.record.Revision(2).Complete = true
	s.says("quota-backend-bytes=3000000000 max-txn-ops=64")
	s.edit("3000000000", "4000000000")
	s.says("quota-backend-bytes=4000000000 max-txn-ops=64")

	s.config.Data[clusterConfigurationKey] = kubeadmDocument // As Cluster API does.
	s.says("quota-backend-bytes=3000000000")
	s.revise(func(r *cluster.Revision) { r.Config.Quota = nil })
	s.says("")
}

func TestKubeadmConfigPinsAChosenImageUntilKubernetesHasANewerSeries(t *testing.T) {
	s := adoptKubeadm(t, nil)
	s.says("")
	s.run("k8s/etcd:3.5.24-0", "3.5.24", cluster.ImportedFrom+"n1")
	s.revise(func(*cluster.Revision) {})
	s.says("")
	s.run("mirror:5000/etcd:v3.5.36@sha256:00", "3.5.36", "applied")
	s.says("mirror:5000 v3.5.36")
	s.edit("v1.33.4", "v1.33.9")
	s.says("mirror:5000 v3.5.36")
	s.edit("v1.33.9", "v1.34.3")
	s.says("")

	s.run("k8s/etcd:3.7.4-0", "3.7.4", "applied")
	s.says("3.7.4-0")
	s.edit("v1.34.3", "v1.37.0")
	s.says("3.7.4-0")
	s.run("k8s/etcd:3.6.17-0", "3.6.17", "downgraded")
	s.says("3.6.17-0")
	s.run("k8s/own-etcd:latest", "3.6.17", "applied")
	s.says("")
}

func TestKubeadmConfigLeavesAnothersPin(t *testing.T) {
	s := adoptKubeadm(t, nil)
	s.run("k8s/etcd:3.5.36-0", "3.5.36", "applied")
	s.says("3.5.36-0")
	s.edit("imageTag: 3.5.36-0", "imageTag: 3.5.37-0")
	s.edit("v1.33.4", "v1.34.3")
	s.says("3.5.37-0")
}

func TestKubeadmConfigIsLeftAloneWhilePausedAndOnceReleasing(t *testing.T) {
	s := adoptKubeadm(t, map[string]string{"max-txn-ops": "512"})
	s.record.Spec.Paused = true
	if s.says(""); len(s.config.Annotations) > 0 {
		t.Errorf("paused, and yet %v", s.config.Annotations)
	}
	s.record.Spec.Paused = false
	s.says("max-txn-ops=512")
	s.record.Releasing = "somebody asked"
	if s.says("max-txn-ops=512"); len(s.config.Annotations) > 0 {
		t.Errorf("releasing, and yet %v", s.config.Annotations)
	}
}

func TestAReleaseIsHeldUntilTheAnnotationIsGone(t *testing.T) {
	s, hold := adoptKubeadm(t, nil), releaseHold{dir: store.Dir(t.TempDir())}
	defer hold.end()
	held := func(when string, want bool) {
		t.Helper()
		if hold.follow(&s.config, &s.record); store.OS.Locked(hold.dir.OperatorLock()) != want {
			t.Errorf("%s, held is %v", when, !want)
		}
	}
	held("before the annotation is written", true)
	s.says("")
	s.record.Releasing = "somebody asked"
	held("with the annotation still there", true)
	s.says("")
	held("once it is gone", false)
	s.record.Releasing = ""
	held("once the release is called off", true)
}

func TestKubeadmConfigOfOtherShapes(t *testing.T) {
	s := adoptKubeadm(t, map[string]string{"max-txn-ops": "512"})
	s.edit("v1beta4", "v1beta3")
	s.says("max-txn-ops=512")
	s.edit(`max-txn-ops: "512"`, "")

	for text, cause := range map[string]string{
		"{apiVersion: kubeadm.k8s.io/v1beta4, etcd: {external: {}}}":          "",
		"{apiVersion: kubeadm.k8s.io/v1beta4, etcd: {local: {extraArgs: 1}}}": "extraArgs",
		"{apiVersion: kubeadm.k8s.io/v2}":                                     "apiVersion",
		"{":                                                                   "cannot be read",
	} {
		config := corev1.ConfigMap{Data: map[string]string{clusterConfigurationKey: text}}
		changed, err := editKubeadmConfig(&config, &s.record)
		if changed || (err == nil) != (cause == "") || err != nil && !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: changed is %v, with %v", text, changed, err)
		}
	}
}
