//go:build cluster

package lab

import (
	"errors"
	"os"
	"strings"

	"quorate.dev/quorate/test/harness"
	"quorate.dev/quorate/test/stock"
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
