//go:build cluster

package lab

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"quorate.dev/quorate/test/support/gobuild"
	"quorate.dev/quorate/test/support/harness"
	"quorate.dev/quorate/test/support/stock"
)

// clusterAPI runs one of KubeadmControlPlane's steps, again and again as its controller would.
func (l lab) clusterAPI(verb string, args ...string) {
	l.Helper()
	program, err := gobuild.Program{Module: "test/support/clusterapi", Package: ".", Output: "clusterapi"}.Build()
	harness.Check(l, err)
	began := time.Now()
	l.await("Cluster API can "+verb, func() error {
		_, err := l.on(hub, append([]string{program, l.path(l.nodes()[0], "/etc/kubernetes/pki/etcd"), verb}, args...)...)
		return err
	})
	l.Logf("%s: Cluster API's %s %v took %v", began.Format(time.TimeOnly), verb, args, time.Since(began).Round(time.Second))
}

// nextMachineStep is what KubeadmControlPlane does before it adds or deletes a machine.
func (l lab) nextMachineStep() {
	l.Helper()
	var machines []string
	for _, n := range l.nodes() {
		machines = append(machines, string(n))
	}
	l.clusterAPI("upgrade", newerKubernetes)
	l.clusterAPI("check", machines...)
}

// replace follows KubeadmControlPlane's rolling update, and waits for nothing else.
// It writes through every API server that is there from the beginning of a step to its end.
func (l lab) replace(old, heir node) {
	l.Helper()
	l.whileWriting(l.nodes(), func() {
		l.nextMachineStep()
		l.must(l.script("boot", string(heir)))
		l.installNewer(heir, "kubeadm", "kubelet", "kubectl")
		l.must(l.script("join", string(heir), string(old)))
		l.contains(strings.Join(l.running("etcd")[heir].Args, " "), ownFlags[0])
	})
	l.whileWriting(l.others(old), func() {
		l.nextMachineStep()
		l.await(string(old)+" is drained", func() error {
			_, err := l.kubectl("drain", string(old), "--ignore-daemonsets", "--timeout=1m")
			return err
		})
		l.clusterAPI("remove", string(old), string(heir))
		l.must(l.script("kill", string(old)))
		l.await("the Node is deleted", func() error {
			_, err := l.kubectl("delete", "node", string(old), "--ignore-not-found", "--request-timeout=10s")
			return err
		})
	})
}

func TestLabUpgradeByReplacing(t *testing.T) {
	l := startOlder(t, 3)
	before := l.resource().Status
	l.must(l.kubectl("create", "configmap", "before"))
	for i, heir := range []node{n4, n5, "n6"} {
		l.replace([]node{n1, n2, n3}[i], heir)
	}
	l.whileWriting(l.nodes(), func() {
		l.same("the cluster ID", before.ClusterID, l.etcdIs(stock.Kubeadm134).ClusterID)
		l.nextMachineStep()
	})
	l.kubernetesIsNewer()
	l.must(l.kubectl("get", "configmap", "before"))
	// Cluster API's edit stands, but for the quota.
	l.kubeadmConfigHas([]string{"quota-backend-bytes"}, "max-txn-ops", "imageTag")
}

// kubeadmConfigHas waits until the ConfigMap holds some phrases, and lacks others.
func (l lab) kubeadmConfigHas(phrases []string, lacks ...string) {
	l.Helper()
	l.await(fmt.Sprintf("kubeadm-config has %v, and not %v", phrases, lacks), func() error {
		text, err := l.kubectl("-n", "kube-system", "get", "configmap", "kubeadm-config", "-o", "jsonpath={.data.ClusterConfiguration}")
		for _, phrase := range phrases {
			if !strings.Contains(text, phrase) {
				return errors.Join(err, errors.New(text))
			}
		}
		for _, phrase := range lacks {
			if strings.Contains(text, phrase) {
				return errors.New(text)
			}
		}
		return err
	})
}
