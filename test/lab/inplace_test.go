//go:build cluster

package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/test/support/harness"
	"quorate.dev/quorate/test/support/stock"
)

const (
	olderKubernetes, newerKubernetes = "1.33.4", "1.34.3"

	// ownSettings are made through quorate before an upgrade, and ownFlags must outlast it.
	ownSettings = `{"etcd":{"quota":"3Gi","extraArgs":{"max-txn-ops":"512"}}}`
)

var (
	ownFlags = []string{"--quota-backend-bytes=3221225472", "--max-txn-ops=512"}
	ownNames = []string{"quota-backend-bytes", "max-txn-ops"}
)

// startOlder is start with the older Kubernetes and the etcd that its kubeadm chooses,
// adopted and with settings of its own.
func startOlder(t *testing.T, size int) lab {
	t.Helper()
	t.Setenv("LAB_K8S", olderKubernetes)
	l := lab{t, os.Getenv("LAB_DIR")}
	if _, err := os.Stat(filepath.Join(l.dir, "nodes")); l.dir == "" || err != nil {
		l.dir = t.TempDir()
		t.Cleanup(func() { l.must(l.script("down")) })
		l.must(l.script("install", stock.Etcd(t, stock.Kubeadm133), stock.Etcdctl(t), newerKubernetes, stock.Etcd(t, stock.Kubeadm134)))
		harness.Check(t, os.WriteFile(filepath.Join(l.dir, "cluster.yaml"), []byte("etcd: {local: {}}\n"), 0o600))
		l.must(l.script("up", strconv.Itoa(size)))
	}
	t.Cleanup(func() {
		if t.Failed() {
			l.diagnose()
		}
	})
	l.loadQuorate(l.image(), harness.Binary(l))
	l.apiServersReady()
	l.install(l.image())
	l.must(l.create("{}"))
	l.settled()
	l.patch(ownSettings)
	l.etcdIs(stock.Kubeadm133)
	l.kubeadmConfigHas(ownNames, "imageTag", "experimental")
	return l
}

// etcdIs waits until the cluster has settled with a release of etcd on every node.
func (l lab) etcdIs(release stock.Release) v1alpha1.Status {
	l.Helper()
	l.awaitResource("every member runs etcd "+string(release), func(etcd *v1alpha1.Etcd) error {
		for _, m := range etcd.Status.Members {
			if m.Version != string(release) {
				return fmt.Errorf("%s runs %q; next: %s", m.Name, m.Version, etcd.Status.Next)
			}
		}
		return nil
	})
	status := l.settled().Status
	l.etcdRunsWith(ownFlags...)
	for _, n := range l.nodes() {
		l.contains(l.read(n, etcdManifest), "image: "+etcdImage(release))
	}
	return status
}

// installNewer does what a package manager would.
func (l lab) installNewer(n node, programs ...string) {
	l.Helper()
	l.must(l.on(n, "mkdir", "-p", "/opt/node/bin"))
	for _, program := range programs {
		l.must(l.on(n, "ln", "-sf", "/opt/lab/v"+newerKubernetes+"/"+program, "/opt/node/bin/"))
	}
}

// upgradeInPlace follows Kubernetes' page "Upgrading kubeadm clusters", and waits for nothing else.
func (l lab) upgradeInPlace() {
	l.Helper()
	const noDNS = "--ignore-preflight-errors=CoreDNSUnsupportedPlugins,CoreDNSMigration" // The lab has none.
	for i, n := range l.nodes() {
		timed := func(argv ...string) {
			began := time.Now()
			out, err := l.on(n, argv...)
			for tries := 1; err != nil && passing(argv[0], err) && tries < 4; tries++ {
				l.Log("trying again:", err)
				out, err = l.on(n, argv...)
			}
			harness.Check(l, err)
			l.Logf("%s on %s: %s took %v\n%s", began.Format(time.TimeOnly), n, strings.Join(argv, " "), time.Since(began).Round(time.Second), out)
		}
		l.installNewer(n, "kubeadm")
		if i == 0 {
			timed("kubeadm", "upgrade", "plan", "v"+newerKubernetes, noDNS)
			timed("kubeadm", "upgrade", "apply", "v"+newerKubernetes, noDNS, "--yes")
		} else {
			timed("kubeadm", "upgrade", "node")
		}
		timed("kubectl", "drain", string(n), "--ignore-daemonsets", "--timeout="+patience.String())
		l.installNewer(n, "kubelet", "kubectl")
		timed("systemctl", "restart", "kubelet")
		timed("kubectl", "uncordon", string(n))
	}
}

// passing reports whether a failure is the lab's own. The load balancer takes a moment to notice
// an API server's restart; and before it changes anything, kubeadm gives a Job only 15 s.
func passing(program string, err error) bool {
	cut := strings.Contains(err.Error(), "EOF") || strings.Contains(err.Error(), "connection reset")
	return program == "kubectl" && cut || strings.Contains(err.Error(), "[ERROR CreateJob]")
}

// kubernetesIsNewer waits until every kubelet and API server says so.
func (l lab) kubernetesIsNewer() {
	l.Helper()
	for _, n := range l.nodes() {
		l.await(string(n)+" runs Kubernetes "+newerKubernetes, func() error {
			kubelet, err := l.kubectl("get", "node", string(n), "-o", "jsonpath={.status.nodeInfo.kubeletVersion}")
			if err != nil {
				return err
			}
			server, err := l.api(n).ServerVersion()
			if err == nil && (!strings.HasPrefix(kubelet, "v"+newerKubernetes) || !strings.HasPrefix(server.GitVersion, "v"+newerKubernetes)) {
				return fmt.Errorf("its kubelet is %s, and its API server %s", kubelet, server.GitVersion)
			}
			return err
		})
	}
}

func TestLabUpgradeInPlace(t *testing.T) {
	l := startOlder(t, 3)
	before := l.resource().Status
	const archive = "/var/lib/etcd/archive/000001-20260102T030405Z-left"
	l.must(l.on(n1, "mkdir", "-p", archive+"/member/snap"))
	l.must(l.on(n1, "cp", "/var/lib/etcd/member/snap/db", archive+"/member/snap/"))
	l.whileWriting(l.nodes(), func() {
		l.upgradeInPlace()
		l.same("the member IDs", ids(before), ids(l.etcdIs(stock.Kubeadm134)))
	})
	l.kubernetesIsNewer()
	l.etcdRunsWith(kubeadmFlag)
	l.same("the resource's image", etcdImage(stock.Kubeadm134), l.resource().Spec.Etcd.Image)
	l.kubeadmConfigHas(ownNames, "imageTag", "experimental")
	doctor, _ := l.quorate(n1, "doctor") // The lab's disk and clock may be problems.
	l.contains(doctor, "kubeadm-backup-etcd")
	l.await("kubeadm's copy holds the member, and no archive", func() error {
		_, err := l.on(n1, "sh", "-c", `cd /etc/kubernetes/tmp/kubeadm-backup-etcd-*/etcd && test -s member/snap/db && rmdir archive`)
		return err
	})
	l.must(l.on(n1, "test", "-s", archive+"/member/snap/db"))
}

func TestLabUpgradeAfterRelease(t *testing.T) {
	l := startOlder(t, 1)
	l.whileWriting(l.nodes(), func() {
		l.must(l.quorate(n1, "release", "--yes"))
		// The API is not back yet, so this is what stays if the uninstall comes before the operator's next call.
		stored := l.must(l.on(n1, "etcdctl", "get", "/registry/configmaps/kube-system/kubeadm-config"))
		if l.contains(stored, "ClusterConfiguration"); strings.Contains(stored, "quorate.dev/") {
			l.Errorf("as the release ends, kubeadm-config has the annotation: %q", stored)
		}
		l.awaitReleased()
		l.apiServersReady()
		// After the outage, a request for one kind may time out although the API server is ready.
		l.await("quorate is uninstalled", func() error {
			_, err := l.run(l.manifestsOf(harness.Binary(l)), "./lab.sh", "exec", string(hub), "kubectl", "delete", "--ignore-not-found", "-f", "-")
			return err
		})
		if config := l.must(l.kubectl("-n", "kube-system", "get", "configmap", "kubeadm-config", "-o", "yaml")); strings.Contains(config, "quorate") {
			l.Errorf("kubeadm-config still names quorate:\n%s", config)
		}
		l.upgradeInPlace()
	})
	l.kubernetesIsNewer()
	l.etcdRunsWith(ownFlags...)
	l.contains(l.read(n1, etcdManifest), "image: "+etcdImage(stock.Kubeadm134))
	l.contains(l.must(l.on(n1, "etcdctl", "endpoint", "status")), string(stock.Kubeadm134))
}
