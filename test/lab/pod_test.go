//go:build cluster

package lab

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/sys/store"
	"quorate.dev/quorate/test/support/harness"
	"quorate.dev/quorate/test/support/stock"
)

// shadowManifest leaves a backup of etcd's manifest where the kubelet reads it.
func shadowManifest(l lab) {
	backup := etcdManifest + ".bak"
	l.settled()
	l.whileWriting(l.nodes(), func() {
		l.write(n2, backup, l.read(n2, etcdManifest))
		l.awaitDegraded(backup)
		harness.Check(l, os.Remove(l.path(n2, backup)))
		l.settled()
	})
}

// kubeletRestart holds up a roll: a kubelet of another version would restart its etcd too.
func kubeletRestart(l lab) {
	l.settled()
	old := l.running("kubelet")[n2]
	l.whileWriting(l.nodes(), func() {
		l.must(l.on(n2, "systemctl", "restart", "kubelet"))
		l.await("another kubelet runs", func() error {
			if found := l.processes(n2, "kubelet"); len(found) != 1 || found[0].PID == old.PID {
				return fmt.Errorf("the kubelets are %v", found)
			}
			return nil
		})
		l.contains(l.must(l.on(n1, "sh", "-c", cli+" restart 2>&1")), "n2: its kubelet has just started")
		l.settled()
	})
}

// podNeverStarts takes an image away after the nodes have pulled and checked it.
// The restart that then hangs also holds up a drain.
func podNeverStarts(l lab) {
	tag := etcdTag(stock.V36) + "-vanishing"
	image := "localhost/lab/etcd:" + tag
	before := l.settled()
	l.guardsReady()
	l.must(l.script("image", "etcd:"+tag, stock.Etcd(l, stock.V36)))
	l.patch(`{"paused":true,"etcd":{"image":"` + image + `"}}`)
	l.resource()
	for _, n := range l.nodes() {
		l.must(l.on(n, "ctr", "images", "remove", image))
	}

	l.whileWriting(l.nodes(), func() {
		l.patch(`{"paused":false}`)
		var bystander node
		l.await("a manifest names the image", func() error {
			for n, manifest := range l.etcdManifests() {
				if strings.Contains(manifest, image) && len(l.processes(n, "etcd")) == 0 {
					bystander = map[node]node{n1: n2, n2: n3, n3: n1}[n]
					return nil
				}
			}
			return errors.New("none does, or its old pod still runs")
		})
		l.drainIsHeldUp(bystander)
		l.awaitDegraded("did not start etcd's pod with the image " + image)
		for _, manifest := range l.etcdManifests() {
			l.contains(manifest, "image: "+before.Spec.Etcd.Image+"\n")
		}
		l.patch(`{"etcd":{"image":"` + before.Spec.Etcd.Image + `"}}`)
		l.same("the member IDs", ids(before.Status), ids(l.settled().Status))
	})
}

// voterFailsDuringImageChange freezes one voter just as another restarts with a new
// image's etcd. Replacing that one's pod as well would cost the quorum.
func voterFailsDuringImageChange(l lab) {
	tag := etcdTag(stock.V36) + "-again"
	image := "localhost/lab/etcd:" + tag
	before := l.settled().Status
	l.must(l.script("image", "etcd:"+tag, stock.Etcd(l, stock.V36)))
	agents, keepers, etcds, files := l.running("quorate", "agent"), l.running("quorate", "keeper"), l.running("etcd"), l.etcdManifests()
	l.patch(`{"etcd":{"image":"` + image + `"}}`)

	var first node
	for end := time.Now().Add(patience); first == ""; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			l.Fatal("no keeper was ordered to run the image")
		}
		for n := range etcds {
			if strings.Contains(l.read(n, store.Dir(manifests.StateDir).Orders()), image) {
				first = n
			}
		}
	}
	// The leader is spared, so that the restart needs no election.
	frozen := l.others(first)[0]
	if frozen == leader(before) {
		frozen = l.others(first)[1]
	}
	// Its agent goes too, or it would mend the member by restarting it next.
	both := process{PID: etcds[frozen].PID + " " + agents[frozen].PID}
	l.signal(frozen, both, "STOP")
	l.await("the restart ends in the old pod", func() error {
		l.same("etcd's manifests", files, l.etcdManifests())
		status, err := l.status(first)
		if err == nil && !slices.ContainsFunc(status.Members, func(m v1alpha1.MemberStatus) bool {
			return node(m.Name) == first && m.Revision > before.Revision && strings.Contains(status.Next, "is due to restart")
		}) {
			return errors.New(status.Next)
		}
		return err
	})
	l.same("the keepers", keepers, l.running("quorate", "keeper"))

	l.signal(frozen, both, "CONT")
	l.whileWriting(l.nodes(), func() {
		l.await("every manifest names the image", func() error {
			for n, manifest := range l.etcdManifests() {
				if !strings.Contains(manifest, "image: "+image+"\n") {
					return fmt.Errorf("not that of %s", n)
				}
			}
			return nil
		})
		l.same("the member IDs", ids(before), ids(l.settled().Status))
	})
}
