//go:build cluster

package lab

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/test/support/harness"
)

// These stages upgrade n1 first. The other nodes run the release until upgradeRest.

const releaseBackups = "/mnt/shared/release-backups"

func (l lab) releaseImage() string { return l.imageOf(harness.Release(l)) }

// manifestsOf returns what a quorate installs.
func (l lab) manifestsOf(program string) string {
	l.Helper()
	return l.must(l.run("", program, "manifests", "--image", l.imageOf(program)))
}

func adoptWithRelease(l lab) {
	l.purge()
	l.loadQuorate(l.releaseImage(), harness.Release(l))
	l.must(l.apply(l.manifestsOf(harness.Release(l))))
	l.awaitAgents(l.releaseImage())
	l.must(l.create("{backup: {destination: " + releaseBackups + ", continuous: true}}"))
	l.settled()
	l.backedUpTo()
}

// withoutRestart ends the test if do fails a write, or restarts an etcd or a keeper.
func (l lab) withoutRestart(do func()) {
	l.Helper()
	before := l.settled().Status
	etcds, keepers := l.running("etcd"), l.running("quorate", "keeper")
	l.withoutFailedWrite(func() {
		do()
		l.same("the member IDs", ids(before), ids(l.settled().Status))
		l.backedUpTo()
	})
	l.same("etcd's processes", etcds, l.running("etcd"))
	l.same("the keepers", keepers, l.running("quorate", "keeper"))
}

// runs returns nil if the one process of quorate's that has the given verb on a node is the given program.
func (l lab) runs(n node, verb, program string) error {
	found := l.processes(n, "quorate", verb)
	if len(found) != 1 {
		return fmt.Errorf("%s has the %ss %v", n, verb, found)
	}
	exe := l.proc(n) + "/root/proc/" + found[0].PID + "/exe"
	if _, err := os.Stat(exe); err != nil {
		return err
	}
	if l.checksum(exe) != l.checksum(program) {
		return fmt.Errorf("the %s on %s is not %s", verb, n, program)
	}
	return nil
}

func (l lab) awaitRuns(nodes []node, verb, program string) {
	l.Helper()
	for _, n := range nodes {
		l.await("the "+verb+" on "+string(n)+" is "+program, func() error { return l.runs(n, verb, program) })
	}
}

func (l lab) stillMixed() {
	l.Helper()
	l.awaitRuns([]node{n1}, "agent", harness.Binary(l))
	l.awaitRuns(l.others(n1), "agent", harness.Release(l))
}

// coordinateOn moves leadership, which the coordinator follows.
func (l lab) coordinateOn(n node) {
	l.Helper()
	l.await(string(n)+" leads", func() error {
		status, err := l.status(n)
		if err != nil || leader(status) == n {
			return err
		}
		_, err = l.on(n, "etcdctl", "--endpoints=https://"+leader(status).ip()+":2379", "move-leader", ids(status)[n])
		return errors.Join(err, errors.New("another does"))
	})
}

// upgradeFirstNode holds the DaemonSet after one node, as the manual describes.
func upgradeFirstNode(l lab) {
	l.coordinateOn(l.others(n1)[0])
	l.withoutRestart(func() {
		l.must(l.apply(strings.Replace(l.manifestsOf(harness.Binary(l)), "type: RollingUpdate", "type: OnDelete", 1)))
		l.must(l.kubectl("-n", manifests.Namespace, "delete", "pod", "-l", "app.kubernetes.io/component=operator", "--field-selector=spec.nodeName="+string(n1)))
		l.awaitAgent(n1, l.image())
		l.stillMixed()
	})

	l.await("the new operator is elected", func() error {
		holder, err := l.kubectl("-n", manifests.Namespace, "get", "lease", manifests.Operator, "-o", "jsonpath={.spec.holderIdentity}")
		if err == nil && !strings.HasPrefix(holder, string(n1)) {
			return errors.New(holder + " is")
		}
		return err
	})
	l.patch(`{"repair":{"rebuild":true}}`)
	for _, old := range l.others(n1) {
		l.awaitDegraded(string(old))
	}
	l.patch(`{"repair":{"rebuild":null}}`)
	l.settled()
}

// restoreOn deletes a ConfigMap, and has a node's own command restore the moment before.
func (l lab) restoreOn(n node) {
	l.Helper()
	before := l.settled().Status
	name := fmt.Sprint("epoch-", before.Epoch)
	l.must(l.kubectl("create", "configmap", name))
	good := l.backedUpTo()
	l.must(l.kubectl("delete", "configmap", name))
	l.backedUpTo()
	apiServers := l.running(kubeadm.APIServer)
	l.must(l.quorate(n, "restore", releaseBackups, "--to-time", good.UTC().Format(time.RFC3339Nano), "--yes"))
	l.restarted(kubeadm.APIServer, apiServers)
	l.awaitEpoch(before.Epoch + 1)
	l.settled()
	l.must(l.kubectl("get", "configmap", name))
}

// oldCoordinator has the release rebuild the upgraded node's member. That node then
// restores backups that the release alone has written.
func oldCoordinator(l lab) {
	l.coordinateOn(l.others(n1)[0])
	l.whileWriting(l.others(n1), func() { l.wipeMember(n1) })
	l.restoreOn(n1)
	l.stillMixed()
}

// newCoordinator is oldCoordinator with the roles swapped.
func newCoordinator(l lab) {
	old := l.others(n1)[0]
	l.coordinateOn(n1)
	l.whileWriting(l.others(old), func() { l.wipeMember(old) })
	l.restoreOn(old)
	l.stillMixed()
}

func upgradeRest(l lab) {
	l.withoutRestart(func() { l.install(l.image()) })
	l.awaitRuns(l.nodes(), "agent", harness.Binary(l))
	l.awaitRuns(l.nodes(), "keeper", harness.Release(l))

	before := l.settled().Status
	l.whileWriting(l.nodes(), func() {
		l.must(l.quorate(n1, "restart"))
		l.same("the member IDs", ids(before), ids(l.settled().Status))
	})
	l.awaitRuns(l.nodes(), "keeper", harness.Binary(l))
}

// newerFields gives the resource a CRD that is older than its spec, and one that is newer than the operator.
func newerFields(l lab) {
	holdsRebuild := func(etcd *v1alpha1.Etcd) error {
		if etcd.Spec.Repair.RebuildOrDefault() {
			return errors.New("repair.rebuild is gone")
		}
		return nil
	}
	definitionOf := func(program string) string {
		for object := range strings.SplitSeq(l.manifestsOf(program), "\n---\n") {
			if strings.Contains(object, "kind: CustomResourceDefinition") && strings.Contains(object, "name: etcds.quorate.dev") {
				return object
			}
		}
		return ""
	}
	l.patch(`{"repair":{"rebuild":false}}`)
	l.settled()

	l.must(l.apply(definitionOf(harness.Release(l))))
	l.awaitDegraded("spec.repair.rebuild")
	l.must(l.apply(definitionOf(harness.Binary(l))))
	l.awaitResource("the setting is back in the resource", holdsRebuild)
	l.settled()

	l.must(l.kubectl("patch", "crd", "etcds.quorate.dev", "--type=json", "-p",
		`[{"op":"add","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/repair/properties/later","value":{"type":"string"}}]`))
	l.await("the API server keeps the field", func() error {
		_, err := l.kubectl("patch", "etcd", "cluster", "--type=merge", "-p", `{"spec":{"repair":{"later":"kept"}}}`, "--warnings-as-errors")
		return err
	})
	l.awaitDegraded(`"later"`)
	// Writing this back would remove all of spec.repair.
	spec := l.resource().Spec
	spec.Repair = v1alpha1.Repair{}
	l.applyOnNode(n1, spec)
	harness.Consistently(l, 3*time.Second, "the unknown field stays", func() error {
		l.same("the unknown field", "kept", l.must(l.kubectl("get", "etcd", "cluster", "-o", "jsonpath={.spec.repair.later}")))
		return nil
	})
	l.patch(`{"repair":null}`)
	l.must(l.apply(definitionOf(harness.Binary(l))))
	l.settled()
}

func downgrade(l lab) {
	l.withoutRestart(func() {
		l.must(l.apply(l.manifestsOf(harness.Release(l))))
		l.awaitAgents(l.releaseImage())
	})
	l.awaitRuns(l.nodes(), "agent", harness.Release(l))
	l.whileWriting(l.nodes(), func() {
		l.patch(`{"etcd":{"extraArgs":{"max-txn-ops":"2048"}}}`)
		l.settled()
	})
	l.etcdRunsWith("--max-txn-ops=2048")
	l.withoutRestart(func() { l.install(l.image()) })
}
