package operator

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/proxy"
	"quorate.dev/quorate/internal/sys/store"
)

// tendNode is every operator's job: its node's agent runs, and is in the cluster.
func (o *operator) tendNode(ctx context.Context) error {
	etcd, err := resource(ctx, o.kube)
	if err != nil {
		return err
	}
	if o.released(etcd) {
		o.fit.Store(true)
		// The agent stays until it has forgotten the cluster.
		if _, err := os.Stat(o.Dir.Record()); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		// The Secrets' copies too, in case one was written as the agent left.
		return errors.Join(store.OS.Remove(o.Kubeadm.Manifest(kubeadm.Agent)), o.copyCredentials(ctx, v1alpha1.Backup{}), proxy.Save(o.Dir, nil))
	}
	nodes, err := o.kube.controlPlane(ctx)
	if err != nil || nodes[o.Node] == nil {
		o.fit.Store(false)
		return err
	}

	record, silent := o.record(ctx)
	o.fit.Store(silent == nil && (record != nil || etcd == nil || !adopted(etcd)))
	given, err := o.installAgent(nodes[o.Node], etcd, record, stateOf(silent))
	if err == nil && len(given) > 0 {
		err = o.tellOfMounts(ctx, etcd, given)
	}
	if err != nil {
		return err
	}
	if record != nil {
		return o.copyCredentials(ctx, record.Spec.Backup)
	}
	if silent != nil || etcd == nil {
		return silent
	}
	return o.join(ctx, etcd, nodes)
}

var errNotRunning = errors.New("is not running")

// record returns the record of this node's agent, or nil if it is in no cluster.
func (o *operator) record(ctx context.Context) (*cluster.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout/2)
	defer cancel()
	description, err := rpc.Describe.Do(ctx, o.agent, rpc.None{})
	o.upgraded.Store(description.Record != nil && description.Report.Level >= cluster.CurrentLevel)
	if errors.Is(err, rpc.ErrNoAgent) {
		return nil, rpc.TryAgain(fmt.Errorf("the agent on %s %w; see the pod %s-%s in kube-system", o.Node, errNotRunning, kubeadm.Agent, o.Node))
	}
	return description.Record, err
}

// managed returns the resource and the record. The record is nil unless the
// resource exists, and the node has been adopted and not released.
func (o *operator) managed(ctx context.Context) (*v1alpha1.Etcd, *cluster.Record, error) {
	etcd, err := resource(ctx, o.kube)
	if err != nil || etcd == nil || o.released(etcd) {
		return nil, nil, err
	}
	record, err := o.record(ctx)
	return etcd, record, err
}

// released reports whether `quorate release` has handed this node back. Only a
// resource that was created since then undoes that.
func (o *operator) released(etcd *v1alpha1.Etcd) bool {
	mark, err := os.Stat(o.Dir.Released())
	if errors.Is(err, fs.ErrNotExist) {
		return false
	}
	if err != nil || etcd == nil || !etcd.CreationTimestamp.After(mark.ModTime()) {
		return true
	}
	return store.OS.Remove(o.Dir.Released()) != nil
}

// installAgent returns the paths that it has just taken out of the pod, for which that did not start.
func (o *operator) installAgent(node *corev1.Node, etcd *v1alpha1.Etcd, record *cluster.Record, agent agentState) (given []string, _ error) {
	h, err := o.readHost(node)
	if err != nil {
		return nil, err
	}
	// `kubeadm reset` empties the directory while this pod may still run. An arbiter
	// begins with an empty one, and so differs only in that it never had an agent.
	if h.apiServer == nil && h.etcd == nil && (!marksOf(node).Arbiter || h.agent == nil && o.sawAgent()) {
		return nil, nil
	}
	pod, err := o.agentPod(h)
	if err != nil {
		return nil, err
	}
	if o.mayBeFlapping(h.agent, pod) {
		return nil, nil
	}
	if h.agent == nil || quorateImage(h.agent) != o.image {
		if err := installCLI(o.Dir); err != nil {
			return nil, err
		}
	}
	if err := o.passProxy(pod, h); err != nil {
		return nil, err
	}
	o.borrowImage(pod, h)
	mountBackups(pod, h.agent, toMount(etcd, record, agent, h.agent != nil))
	given = o.mounts.trim(&pod.Spec, agent, time.Now())
	changed, err := kubeadm.WritePod(o.Kubeadm.Manifest(kubeadm.Agent), pod)
	if changed && err == nil {
		slog.Info("installed the agent", "image", o.image)
	}
	return given, err
}

// sawAgent reports whether this operator has ever read a manifest of the agent's.
func (o *operator) sawAgent() bool { return !o.addressHeld.IsZero() }

// mayBeFlapping holds back a change of address until it has lasted, so that an
// interface that is down for a moment does not move the member to another.
func (o *operator) mayBeFlapping(old, next *corev1.Pod) bool {
	const lasting = 15 * time.Second
	if old == nil {
		return false
	}
	was, _ := kubeadm.Flag(old, "address")
	if is, _ := kubeadm.Flag(next, "address"); is == was || o.addressHeld.IsZero() {
		o.addressHeld = time.Now()
		return is != was
	}
	return time.Since(o.addressHeld) < lasting
}
