//go:build cluster

package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/test/support/harness"
)

var etcdManifest = kubeadm.DefaultDir.Manifest(kubeadm.Etcd)

// kubeadmFlag is one that kubeadm sets, and quorate would not.
const kubeadmFlag = "--watch-progress-notify-interval=5s"

// singleNode ends with three nodes that kubeadm alone has joined.
func singleNode(l lab) {
	l.install(l.image())
	l.whileWriting(l.nodes(), func() {
		l.must(l.create("{}"))
		l.settled()
		before := l.running("etcd")
		l.must(l.quorate(n1, "restart"))
		l.restarted("etcd", before)
		l.settled()
	})
	l.must(l.kubectl("drain", string(n1), "--ignore-daemonsets", "--timeout=1m"))
	l.must(l.kubectl("uncordon", string(n1)))

	release(l)
	l.must(l.kubectl("delete", "etcd", "cluster"))
	l.join(n2)
	l.join(n3)
}

func (l lab) etcdManifests() map[node]string {
	all := map[node]string{}
	for _, n := range l.nodes() {
		all[n] = l.read(n, etcdManifest)
	}
	return all
}

func observe(l lab) {
	processes, files := l.running("etcd"), l.etcdManifests()
	l.must(l.apply(l.must(l.run("", harness.Binary(l), "manifests", "--image", l.image()))))
	l.must(l.kubectl("wait", "--for=condition=Established", "crd/etcds.quorate.dev"))
	for spec, cause := range map[string]string{
		"{voters: 8}":                           "less than or equal to 7",
		"{repair: {replaceAfter: soon}}":        "replaceAfter",
		"{voter: 3}":                            "unknown field",
		"{etcd: {heartbeat: 500ms}}":            "five heartbeats",
		"{etcd: {quota: 8m}}":                   "a thousandth",
		"{etcd: {binary: /bin/sh}}":             "plain hosts",
		"{etcd: {extraArgs: {--name: x}}}":      "leading dashes",
		"{etcd: {extraArgs: {data-dir: /tmp}}}": "quorate itself sets",
		"{backup: {continuous: true}}":          "destination must be set",
		"{backup: {destination: backups}}":      "absolute directory",
		"{backup: {include: [/etc]}}":           "needs recipients",
		"{certificates: {lifetime: 1s}}":        "at least 10s",
	} {
		_, err := l.create(spec)
		l.contains(fmt.Sprint(err), cause)
	}
	page, err := os.ReadFile("../../docs/reference/spec.md")
	harness.Check(l, err)
	_, example, _ := strings.Cut(string(page), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	l.sync([]string{"--dry-run=server"}, example)

	l.must(l.create("{paused: true}"))
	etcd := l.awaitResource("every agent reports", func(etcd *v1alpha1.Etcd) error {
		for _, m := range etcd.Status.Members {
			if m.AgentVersion == "" {
				return fmt.Errorf("not the one on %s", m.Name)
			}
		}
		if !strings.Contains(etcd.Status.Next, "paused; otherwise") {
			return errors.New(etcd.Status.Next)
		}
		return l.healthy(etcd.Status)
	})
	l.endpointsAre(etcd.Status)
	harness.Consistently(l, 5*time.Second, "nothing is adopted", func() error {
		l.same("etcd's processes", processes, l.running("etcd"))
		l.same("etcd's manifests", files, l.etcdManifests())
		return nil
	})
}

func adopt(l lab) {
	before := l.resource().Status
	l.whileWriting(l.nodes(), func() {
		l.patch(`{"paused":false}`)
		l.must(l.kubectl("wait", "etcd/cluster", "--for=condition=Ready", "--timeout="+patience.String()))
		for _, n := range l.nodes() {
			l.contains(l.read(n, etcdManifest), "keeper")
		}
		l.settled()
	})
	after := l.settled()
	l.same("the cluster ID", before.ClusterID, after.Status.ClusterID)
	l.same("the member IDs", ids(before), ids(after.Status))
	l.etcdRunsWith(kubeadmFlag)
	l.same("kubeadm's flag in the resource", "5s", after.Spec.Etcd.ExtraArgs["watch-progress-notify-interval"])
	l.same("kubectl get", "cluster True False False", strings.Join(strings.Fields(l.must(l.kubectl("get", "etcd", "--no-headers")))[:4], " "))

	var snapshots []string
	for _, n := range l.nodes() {
		found, _ := filepath.Glob(l.path(n, "/var/lib/quorate/snapshots/*"))
		snapshots = append(snapshots, found...)
	}
	if len(snapshots) == 0 {
		l.Error("adoption took no snapshot")
	}
	if secrets := l.must(l.kubectl("-n", manifests.Namespace, "get", "secrets", "-o", "name")); secrets != "" {
		l.Errorf("there are Secrets that the spec did not ask for: %s", secrets)
	}
}

// uninstall upgrades quorate and takes it away piece by piece, and then puts it back.
func uninstall(l lab) {
	upgraded := l.image() + "-next"
	spec := l.settled().Spec
	etcds, keepers := l.running("etcd"), l.running("quorate", "keeper")
	l.whileWriting(l.nodes(), func() {
		agents := l.running("quorate", "agent")
		l.loadQuorate(upgraded, harness.Binary(l))
		l.install(upgraded)
		l.await("each agent is replaced", func() error {
			for n, p := range l.running("quorate", "agent") {
				if p.PID == agents[n].PID {
					return fmt.Errorf("not on %s", n)
				}
			}
			return nil
		})
		l.settled()

		l.must(l.kubectl("delete", "etcd", "cluster"))
		l.must(l.kubectl("-n", manifests.Namespace, "delete", "daemonset", manifests.Operator))
		l.must(l.kubectl("delete", "namespace", manifests.Namespace))
		l.must(l.quorate(n1, "wait"))

		l.install(upgraded)
		l.must(l.create("{}"))
		l.same("etcd's settings", spec.Etcd, l.settled().Spec.Etcd)
	})
	l.same("etcd's processes", etcds, l.running("etcd"))
	l.same("the keepers", keepers, l.running("quorate", "keeper"))
}

func (l lab) awaitReleased() {
	l.Helper()
	l.await("no agent and no keeper is left", func() error {
		for _, n := range l.nodes() {
			_, err := os.Stat(l.path(n, kubeadm.DefaultDir.Manifest(kubeadm.Agent)))
			if !errors.Is(err, fs.ErrNotExist) || len(l.processes(n, "quorate", "agent"))+len(l.processes(n, "quorate", "keeper")) > 0 {
				return fmt.Errorf("%s has one", n)
			}
		}
		return nil
	})
}

func release(l lab) {
	etcd := l.settled()
	l.whileWriting(l.nodes(), func() {
		l.must(l.quorate(n1, "release", "--yes"))
		l.awaitReleased()
	})
	l.etcdRunsWith(kubeadmFlag)
	for _, n := range l.nodes() {
		manifest := l.read(n, etcdManifest)
		if strings.Contains(manifest, "quorate") {
			l.Errorf("the manifest on %s still needs quorate:\n%s", n, manifest)
		}
		l.contains(manifest, "image: "+etcd.Spec.Etcd.Image)
		for _, peer := range l.nodes() {
			l.contains(manifest, string(peer)+"=https://"+peer.at("2380"))
		}
	}
	l.awaitResource("the resource says so", func(etcd *v1alpha1.Etcd) error {
		if !strings.Contains(etcd.Status.Next, "released") {
			return errors.New(etcd.Status.Next)
		}
		return condition(etcd.Status, v1alpha1.Available, metav1.ConditionUnknown)
	})
}
