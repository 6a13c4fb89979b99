package operator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/spec"
)

const (
	// applyTimeout leaves every node time to pull an image.
	applyTimeout = 10 * time.Minute
	firstRetry   = 15 * time.Second
	longestRetry = 10 * time.Minute
)

// verdict is what became of one generation of the resource.
type verdict struct {
	uid        types.UID
	generation int64
	// problem is nil once this node's record holds the spec.
	problem error
}

func (v *verdict) covers(etcd *v1alpha1.Etcd) bool {
	return v != nil && v.uid == etcd.UID && v.generation == etcd.Generation
}

func (v *verdict) refused() bool { return v.problem != nil && !rpc.Unavailable(v.problem) }

func (v *verdict) refusedByAgents() bool {
	_, lossy := errors.AsType[lossError](v.problem)
	return v.refused() && !lossy
}

// retry spaces out the attempts with a spec that was refused. The cause may
// pass, as when an image has yet to be pushed.
type retry struct {
	at    time.Time
	pause time.Duration
}

func (b *bridge) judge(etcd *v1alpha1.Etcd, problem error) {
	old, v := b.verdict.Load(), &verdict{etcd.UID, etcd.Generation, problem}
	if !old.covers(etcd) {
		b.retry = retry{}
		defer b.kube.changes.Notify()
	}
	if v.refusedByAgents() {
		b.retry.pause = min(max(2*b.retry.pause, firstRetry), longestRetry)
		b.retry.at = time.Now().Add(b.retry.pause)
	}
	b.verdict.Store(v)
}

// syncSpec carries the resource's edits to the record, and the record's back.
func (b *bridge) syncSpec(ctx context.Context) error {
	etcd, record, err := b.managed(ctx)
	if err != nil || etcd == nil {
		return err
	}
	if v := b.verdict.Load(); record != nil && inStep(etcd, record) && v.covers(etcd) && v.problem == nil {
		return b.disown(ctx, etcd)
	}

	// An edit that the cache shows may have been carried over already.
	etcd, err = b.readWhole(ctx, record)
	if _, lossy := errors.AsType[lossError](err); lossy {
		b.judge(etcd, err)
	}
	if err != nil || etcd == nil {
		return err
	}
	return b.carry(ctx, etcd, record)
}

// carry brings a resource and a record, which may be nil, a step closer.
func (b *bridge) carry(ctx context.Context, etcd *v1alpha1.Etcd, record *cluster.Record) error {
	if record != nil && inStep(etcd, record) {
		b.judge(etcd, nil)
		return nil
	}
	v := b.verdict.Load()
	refused := v.covers(etcd) && v.refusedByAgents()
	switch {
	// An edit that was refused must not stand in the way of one made on a node.
	case refused && record != nil && adopted(etcd) && !shows(baseOf(etcd).Spec, declared(etcd), record):
		return b.writeBack(ctx, etcd, record, baseOf(etcd).Spec)
	case record == nil && adopted(etcd), refused && time.Now().Before(b.retry.at):
		return nil
	case record == nil:
		return b.adopt(ctx, etcd)
	}
	// An edit that failed stays in the resource, as one that is refused, until a person takes it out.
	if undone := baseOf(etcd); rolledBack(undone, record) {
		undone.Spec.Etcd = record.Spec.Etcd
		return b.rebase(ctx, etcd, *undone)
	}
	want, err := wanted(etcd, record)
	if err != nil {
		return err
	}
	if changes := spec.Diff(record.Spec, want); len(changes) > 0 {
		slog.Info("applying the resource", "changes", changes)
		if err := b.submit(ctx, plan.Request{By: plan.ByResource, Apply: &plan.Apply{Spec: want}}); err != nil {
			// A newer setting is due as soon as the last node is upgraded.
			if cluster.SpecLevel(want) > record.Level() {
				b.retry = retry{}
			}
			b.judge(etcd, err)
			return err
		}
		return b.rebase(ctx, etcd, base{record.Epoch.Number, record.Epoch.Cluster, etcd.Spec})
	}
	return b.writeBack(ctx, etcd, record, etcd.Spec)
}

func inStep(etcd *v1alpha1.Etcd, record *cluster.Record) bool {
	b := baseOf(etcd)
	return b != nil && b.Epoch == record.Epoch.Number && b.Cluster == record.Epoch.Cluster &&
		len(spec.Diff(b.Spec, etcd.Spec)) == 0 && shows(etcd.Spec, declared(etcd), record)
}

// shows reports whether a spec is the record's, but for some fields.
func shows(s v1alpha1.Spec, but []fieldPath, record *cluster.Record) bool {
	want, err := keeping(record.Spec, but, s)
	return err == nil && len(spec.Diff(s, want)) == 0
}

// adopt has the agent take over the node's etcd, unless another already has.
func (b *bridge) adopt(ctx context.Context, etcd *v1alpha1.Etcd) error {
	if adopted(etcd) {
		return nil
	}
	// The snapshot that adoption takes must hold a resource that knows its
	// epoch, or restoring it would look like the creation of a new one.
	if baseOf(etcd) == nil {
		if err := b.rebase(ctx, etcd, base{Epoch: 1}); err != nil {
			return err
		}
	}
	nodes, err := b.kube.controlPlane(ctx)
	if err != nil {
		return err
	}
	enrolled, err := b.enroll(ctx, nodes)
	if err == nil && !enrolled {
		err = cmp.Or(awaitNodes(etcd, len(nodes)), b.awaitMounts(etcd.Spec.Backup))
	}
	if err == nil && !enrolled {
		_, err = rpc.Adopt.Do(ctx, b.agent, rpc.AdoptRequest{By: plan.ByResource, Spec: etcd.Spec})
	}
	if err != nil {
		b.judge(etcd, err)
		return err
	}
	if enrolled {
		return nil
	}
	return b.rebase(ctx, etcd, base{Epoch: 1, Spec: etcd.Spec})
}

// submit returns once this node's record holds the request, so that no status
// read afterwards is from before it.
func (o *operator) submit(ctx context.Context, request plan.Request) error {
	receipt, err := rpc.Submit.Do(ctx, o.agent, request)
	for progress := (plan.Progress{}); err == nil && !progress.Done && !progress.Failed; {
		progress, err = rpc.Await.Do(ctx, o.agent, rpc.AwaitRequest{Goal: plan.Goal{After: receipt.Goal.After}, Seen: progress.Message})
	}
	return err
}

func setBase(etcd *v1alpha1.Etcd, b base) error {
	text, err := json.Marshal(b)
	metav1.SetMetaDataAnnotation(&etcd.ObjectMeta, baseAnnotation, string(text))
	return err
}

// rebase notes what the agents have taken in. It holds whatever was edited meanwhile.
func (b *bridge) rebase(ctx context.Context, etcd *v1alpha1.Etcd, to base) error {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	after := etcd.DeepCopy()
	if err := setBase(after, to); err != nil {
		return err
	}
	return b.kube.Patch(ctx, after, client.MergeFrom(etcd))
}

// writeBack makes the resource say what the record says, unless it was edited meanwhile.
// It leaves the declared fields alone; taken holds the values of theirs that the agents have taken in.
func (b *bridge) writeBack(ctx context.Context, etcd *v1alpha1.Etcd, record *cluster.Record, taken v1alpha1.Spec) error {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	shown, err1 := keeping(record.Spec, declared(etcd), etcd.Spec)
	taken, err2 := keeping(record.Spec, declared(etcd), taken)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	after := etcd.DeepCopy()
	// An equal spec is left as the user spelled it.
	if changes := spec.Diff(etcd.Spec, shown); len(changes) > 0 {
		slog.Info("writing the record's spec back to the resource", "changes", changes)
		after.Spec = shown
	}
	if err := setBase(after, base{record.Epoch.Number, record.Epoch.Cluster, taken}); err != nil {
		return err
	}
	return b.kube.Patch(ctx, after, client.MergeFromWithOptions(etcd, client.MergeFromWithOptimisticLock{}))
}
