//go:build cluster

package lab

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/test/support/harness"
	"quorate.dev/quorate/test/support/stock"
)

// startTopology is start for one of lab.sh's other set-ups. A lab of that kind that
// is to stay lies in a directory of its name under LAB_DIR.
func startTopology(t *testing.T, topology string) lab {
	t.Helper()
	t.Setenv(topologyVariable, topology)
	if dir := os.Getenv("LAB_DIR"); dir != "" {
		t.Setenv("LAB_DIR", filepath.Join(dir, topology))
	}
	l := start(t, 3)
	t.Cleanup(func() {
		if t.Failed() {
			l.diagnose()
		}
	})
	l.apiServersReady()
	return l
}

func TestLabIPv6(t *testing.T) {
	l := startTopology(t, "ipv6")
	l.same("n1's IPv4 addresses", "", l.must(l.on(n1, "ip", "-4", "address", "show", "scope", "global")))
	l.install(l.image())
	l.must(l.create("{paused: true}"))
	l.previewThenAdopt()
	l.roll(`{"etcd":{"extraArgs":{"max-txn-ops":"256"}}}`)
	release(l)
	for _, n := range l.nodes() {
		l.contains(l.read(n, etcdManifest), "host: ::1")
		l.must(l.kubectl("-n", "kube-system", "wait", "pod/etcd-"+string(n), "--for=condition=Ready", "--timeout="+patience.String()))
	}
}

func TestLabSecondNetwork(t *testing.T) {
	l := startTopology(t, "second-network")
	l.same("the Nodes' addresses", "10.78.0.11 10.78.0.12 10.78.0.13",
		l.must(l.kubectl("get", "nodes", "-o", `jsonpath={.items[*].status.addresses[?(@.type=="InternalIP")].address}`)))
	l.install(l.image())

	open := l.blockAgents(n3)
	l.must(l.create("{paused: true}"))
	l.await("the preview names the firewall", func() error {
		next, err := l.kubectl("get", "etcd", "cluster", "-o", "jsonpath={.status.next}")
		if err == nil && !strings.Contains(next, "open TCP port 2382") {
			return errors.New(next)
		}
		return err
	})
	open()
	l.previewThenAdopt()
	l.roll(`{"etcd":{"extraArgs":{"max-txn-ops":"256"}}}`)
	// The metrics Service leads to the Nodes' addresses.
	for _, host := range []string{"10.78.0.12", n2.ip()} {
		l.must(l.on(n1, "busybox", "nc", "-w", "5", host, "2383", "-e", "true"))
	}

	l.whileWriting(l.nodes(), func() {
		l.must(l.script("boot", string(n4)))
		open := l.blockAgents(n4)
		l.must(l.script("join", string(n4)))
		l.eventRecorded("at " + n1.at("2382") + " a firewall is in the way")
		open()
		l.endpointsAre(l.settled().Status)
	})
	release(l)
}

// TestLabKubespray also has what such clusters often do: a private registry, and a proxy.
func TestLabKubespray(t *testing.T) {
	l := startTopology(t, "kubespray")
	before := l.etcdManifests()
	image := l.privateImage("registry")
	proxy := l.startProxy()
	l.must(l.apply(l.must(l.run("", harness.Binary(l), "manifests", "--image", image, "--image-pull-secret", "registry"))))
	l.must(l.kubectl("-n", manifests.Namespace, "set", "env", "daemonset/"+manifests.Operator, "--from=secret/"+proxySecret))
	l.must(l.kubectl("-n", manifests.Namespace, "rollout", "status", "--timeout="+patience.String(), "daemonset/"+manifests.Operator))
	l.withheld(image)

	l.must(l.create("{paused: true, backup: " + proxy.backup + "}"))
	l.previewThenAdopt()
	l.roll(`{"etcd":{"image":"` + etcdImage(stock.V37) + `","extraArgs":{"max-txn-ops":"256"}}}`)
	l.etcdRunsWith("--election-timeout=5000", "--auto-compaction-retention=8")
	proxy.carriesOnlyBackups(l)

	release(l)
	for n, manifest := range l.etcdManifests() {
		for _, text := range []string{before[n], manifest} {
			l.contains(text, "--cert-file=/etc/kubernetes/ssl/etcd/server.crt")
			l.same("mentions of pki or SELinux on "+string(n), 0, strings.Count(text, "pki")+strings.Count(text, "seLinux"))
		}
	}
	proxy.isForgotten(l)
}

// blockAgents has a node drop all traffic between agents, as a firewall does that
// opens only the ports that Kubernetes lists.
func (l lab) blockAgents(n node) (open func()) {
	l.Helper()
	nft := func(script string) { l.must(l.on(n, "env", "LD_LIBRARY_PATH=/opt/lab/lib", "nft", script)) }
	nft(`add table inet wall
		add chain inet wall inbound { type filter hook input priority 0; }
		add rule inet wall inbound iifname != lo tcp dport 2382 drop
		add rule inet wall inbound iifname != lo tcp sport 2382 drop`)
	return func() { nft("delete table inet wall") }
}

// previewThenAdopt waits for the paused resource's plan, and lets it go ahead.
func (l lab) previewThenAdopt() {
	l.Helper()
	before := l.awaitResource("the preview is there", func(etcd *v1alpha1.Etcd) error {
		if !strings.Contains(etcd.Status.Next, "paused; otherwise") {
			return errors.New(etcd.Status.Next)
		}
		return l.healthy(etcd.Status)
	}).Status
	stall := l.whileWriting(l.nodes(), func() {
		l.patch(`{"paused":false}`)
		l.settled()
	})
	// That is the kubelet's wait for an API server which has no etcd.
	if stall >= 34*time.Second {
		l.Errorf("an API server took no write for %v, so nothing stood in for its member", stall)
	}
	after := l.settled().Status
	l.same("the cluster ID", before.ClusterID, after.ClusterID)
	l.same("the member IDs", ids(before), ids(after))
	l.endpointsAre(after)
	l.guardsReady()
}

// roll applies a patch that sets --max-txn-ops to 256, among what else it does.
func (l lab) roll(patch string) {
	l.Helper()
	before := l.running("etcd")
	l.whileWriting(l.nodes(), func() {
		l.patch(patch)
		l.restarted("etcd", before)
		l.settled()
	})
	l.etcdRunsWith("--max-txn-ops=256", kubeadmFlag)
}
