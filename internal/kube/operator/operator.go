// Package operator is the bridge between Kubernetes and the agents. Every
// control-plane node runs one, which installs that node's agent. The elected
// one also carries the Etcd resource and the Nodes to its agent, and status,
// Events and endpoints back. It decides nothing about etcd.
package operator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/store"
)

// Config says where the operator runs.
type Config struct {
	Dir     store.Dir
	Kubeadm kubeadm.Dir
	// Node and Pod are the names of its Node and of its own pod.
	Node string
	Pod  string
}

type operator struct {
	Config

	kube  *kube
	agent *rpc.Client
	// image is quorate's own, which the agent and the guards run too.
	image string
	// pullSecrets are those of its own pod.
	pullSecrets []corev1.LocalObjectReference
	// fit is set while this node's agent can speak for the cluster.
	fit atomic.Bool
	// upgraded is set while that agent is in a cluster, and as new as the operator.
	upgraded atomic.Bool
	// addressHeld is when the host was last seen with the agent's address.
	addressHeld time.Time
	// unjoined is what the last Event said of why this node cannot join.
	unjoined string
	mounts   mountTrial
}

// Run runs the operator until ctx ends.
func Run(ctx context.Context, c Config) error {
	logger := logr.FromSlogHandler(slog.Default().Handler())
	ctrllog.SetLogger(logger)
	klog.SetLogger(logger)

	// A newer quorate that the record needs stays, and tendNode says so.
	if err := installCLI(c.Dir); err != nil && !errors.Is(err, store.ErrNewer) {
		return fmt.Errorf("cannot install the CLI on the node: %w", err)
	}
	k, err := connect(ctx, c.Kubeadm)
	if err != nil {
		return err
	}
	o := &operator{Config: c, kube: k, agent: rpc.Dial(c.Dir)}
	own, err := k.ownPod(ctx, c.Pod)
	if err != nil {
		return err
	}
	o.image, o.pullSecrets = own.Containers[0].Image, own.ImagePullSecrets

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return k.cache.Start(ctx) })
	group.Go(func() error { return k.operations.Start(ctx) })
	group.Go(func() error {
		if !k.cache.WaitForCacheSync(ctx) {
			return ctx.Err()
		}
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { o.repeat(ctx, job{"look after this node", passTimeout, o.tendNode}) })
		wg.Go(func() { o.repeat(ctx, job{"mark this node", passTimeout, o.syncMarks}) })
		wg.Go(func() { o.repeat(ctx, job{"run this node's operations", passTimeout, o.runOperations}) })
		wg.Go(func() { o.serveGateway(ctx) })
		wg.Go(func() { o.leaveKubeadmConfig(ctx) })
		return o.campaign(ctx, o.lead)
	})
	if err := group.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// lead does the elected operator's work until ctx ends. Each job has a loop of
// its own, so that a slow image pull or a hung agent holds up no other.
func (o *operator) lead(ctx context.Context) {
	b := &bridge{operator: o}
	var wg sync.WaitGroup
	for _, j := range []job{
		{"carry the spec", applyTimeout, b.syncSpec},
		{"carry the Nodes", passTimeout, (&nodeCarrier{operator: o}).sync},
		{"follow a change", applyTimeout, b.followChange},
		{"record Events", passTimeout, (&eventCarrier{operator: o, recorded: map[string]time.Time{}}).sync},
		{"publish endpoints", passTimeout, (&publisher{bridge: b}).sync},
		{"keep up the guards", passTimeout, b.syncGuards},
		{"give out operations", passTimeout, (&dispatcher{bridge: b}).sync},
		{"publish the ClusterOperator", passTimeout, (&clusterOperatorPublisher{bridge: b}).sync},
	} {
		wg.Go(func() { o.repeatEvery(ctx, restPeriod, j) })
	}
	// This one wakes the others when the record or the status changes.
	wg.Go(func() { o.repeat(ctx, job{"report the status", passTimeout, b.syncStatus}) })
	wg.Go(func() { b.keepKubeadmConfig(ctx) })
	wg.Wait()
}

// bridge is what the elected operator's jobs share.
type bridge struct {
	*operator

	// verdict is what became of the latest spec.
	verdict atomic.Pointer[verdict]
	// known is the agent's latest answer that named a cluster.
	known atomic.Pointer[snapshot]
	// unpublished says why there is no ClusterOperator, if one is asked for.
	unpublished atomic.Pointer[v1alpha1.Problem]
	retry       retry
}
