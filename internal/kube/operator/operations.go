package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/rpc"
)

// An EtcdOperation is done at most once. The elected operator writes into it the
// node and the epoch, by compare-and-swap. Only that node's operator starts it, only
// in that epoch, and under an ID that its agent takes once.

// silentNodeLimit is how long an operation waits for the agent that has it.
const silentNodeLimit = 10 * time.Minute

const broughtBack = "it was unfinished when etcd was restored or recovered, so it may have run already, and is not run again; create another if it is still needed"

// operations lists the EtcdOperations. Under the manifests of an older quorate there are none.
func operations(ctx context.Context, from client.Reader) ([]v1alpha1.EtcdOperation, error) {
	var list v1alpha1.EtcdOperationList
	err := from.List(ctx, &list)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil, nil
	}
	return list.Items, err
}

func ended(op v1alpha1.EtcdOperation) bool { return op.Status.CompletionTime != nil }

func inEpoch(clusterID string, epoch int64, record *cluster.Record) bool {
	return clusterID == record.Epoch.Cluster.String() && epoch == record.Epoch.Number
}

// end returns a status as it is once the operation has ended.
func end(s v1alpha1.OperationStatus, phase v1alpha1.OperationPhase, reason, message string) v1alpha1.OperationStatus {
	s = *s.DeepCopy()
	s.Phase, s.Message, s.CompletionTime = phase, message, new(metav1.Now())
	meta.SetStatusCondition(&s.Conditions, metav1.Condition{Type: string(phase), Status: metav1.ConditionTrue, Reason: reason, Message: message})
	return s
}

func (o *operator) setStatus(ctx context.Context, op v1alpha1.EtcdOperation, status v1alpha1.OperationStatus) error {
	if equality.Semantic.DeepEqual(op.Status, status) {
		return nil
	}
	op.Status = status
	return client.IgnoreNotFound(o.kube.Status().Update(ctx, &op))
}

// failBroughtBack ends the operations that a new epoch has brought back from before
// they were given to a node. The Etcd resource came back with them, so this must be
// done before its status names the new epoch; until then none is given out.
func (b *bridge) failBroughtBack(ctx context.Context, last, next v1alpha1.Status) error {
	if last.ClusterID == next.ClusterID && last.Epoch == next.Epoch || last.ClusterID == "" && next.Epoch == 1 {
		return nil
	}
	ops, err := operations(ctx, b.kube.live)
	for _, op := range ops {
		if !ended(op) && op.Status.Node == "" {
			err = errors.Join(err, b.setStatus(ctx, op, end(op.Status, v1alpha1.PhaseFailed, "Restored", broughtBack)))
		}
	}
	return err
}

// dispatcher is the elected operator's job: it gives each operation to its own node,
// ends those whose node is gone, and deletes those that have expired.
type dispatcher struct {
	*bridge

	// silent is since when each node's agent has not answered.
	silent map[string]time.Time
}

func (d *dispatcher) sync(ctx context.Context) error {
	ops, err := operations(ctx, d.kube.operations)
	known := d.known.Load()
	if known != nil {
		silent := map[string]time.Time{}
		for _, m := range known.status.Members {
			if m.AgentVersion == "" {
				silent[m.Name] = cmp.Or(d.silent[m.Name], time.Now())
			}
		}
		d.silent = silent
	}
	for _, op := range ops {
		switch {
		case ended(op) && time.Since(op.Status.CompletionTime.Time) >= op.Spec.TTLOrDefault():
			err = errors.Join(err, client.IgnoreNotFound(d.kube.Delete(ctx, &op, client.Preconditions{UID: &op.UID})))
		case ended(op):
		case op.Status.Node == "":
			err = errors.Join(err, d.assign(ctx, op))
		case known != nil:
			err = errors.Join(err, d.setStatus(ctx, op, d.abandoned(op.Status, known.record)))
		}
	}
	return err
}

func (d *dispatcher) assign(ctx context.Context, op v1alpha1.EtcdOperation) error {
	_, record, err := d.managed(ctx)
	status := v1alpha1.OperationStatus{Phase: v1alpha1.PhasePending}
	switch {
	case err != nil:
		status.Message = err.Error()
	case record == nil:
		status.Message = "waiting for etcd to be adopted; see `kubectl get etcd`"
	default:
		// The cache may be from before a restore.
		etcd, err := resource(ctx, d.kube.live)
		if etcd == nil || !inEpoch(etcd.Status.ClusterID, etcd.Status.Epoch, record) {
			return err
		}
		status.Node, status.ClusterID, status.Epoch, status.StartTime = d.Node, etcd.Status.ClusterID, etcd.Status.Epoch, new(metav1.Now())
		status.Message = "waiting for the agent on " + d.Node
	}
	return d.setStatus(ctx, op, status)
}

// abandoned returns the status of an operation, ended if its node will not tell the outcome.
func (d *dispatcher) abandoned(s v1alpha1.OperationStatus, record *cluster.Record) v1alpha1.OperationStatus {
	const advice = "so the outcome is not known; `quorate status` shows whether the work goes on"
	if !slices.ContainsFunc(record.Nodes, func(n cluster.Node) bool { return n.Name == s.Node }) {
		return end(s, v1alpha1.PhaseFailed, "NodeLost", fmt.Sprintf("%s has left the cluster, %s", s.Node, advice))
	}
	if since, silent := d.silent[s.Node]; silent && time.Since(since) > silentNodeLimit {
		return end(s, v1alpha1.PhaseFailed, "NodeLost", fmt.Sprintf("the agent on %s has been silent for %s, %s", s.Node, silentNodeLimit, advice))
	}
	return s
}

// runOperations is every operator's job: it starts those of its node, and follows them.
func (o *operator) runOperations(ctx context.Context) error {
	ops, err := operations(ctx, o.kube.operations)
	ops = slices.DeleteFunc(ops, func(op v1alpha1.EtcdOperation) bool { return ended(op) || op.Status.Node != o.Node })
	if len(ops) == 0 {
		return err
	}
	record, err := o.record(ctx)
	if err != nil {
		return err
	}
	begun, err := rpc.Operations.Do(ctx, o.agent, rpc.None{})
	if err != nil {
		return err
	}
	for _, op := range ops {
		status, start := advance(op, record, begun)
		if start {
			if started, refusal := rpc.StartOperation.Do(ctx, o.agent, requestFor(op)); refusal != nil {
				status.Message = refusal.Error()
			} else {
				status = mirror(status, started)
			}
		}
		err = errors.Join(err, o.setStatus(ctx, op, status))
	}
	return err
}

// advance returns an operation's status by what its node's agent knows, and whether to start it.
func advance(op v1alpha1.EtcdOperation, record *cluster.Record, begun []rpc.Operation) (_ v1alpha1.OperationStatus, start bool) {
	s := op.Status
	switch i := slices.IndexFunc(begun, func(b rpc.Operation) bool { return b.ID == string(op.UID) }); {
	case i >= 0:
		return mirror(s, begun[i]), false
	case record == nil:
		return end(s, v1alpha1.PhaseFailed, "NodeLost", s.Node+" belongs to no cluster any more, so the outcome is not known"), false
	case !inEpoch(s.ClusterID, s.Epoch, record):
		return end(s, v1alpha1.PhaseFailed, "Restored", broughtBack), false
	case s.Phase != v1alpha1.PhasePending:
		return end(s, v1alpha1.PhaseFailed, "Forgotten", "the agent on "+s.Node+" no longer knows it; `quorate status` shows whether the work goes on"), false
	}
	return s, true
}

func mirror(s v1alpha1.OperationStatus, op rpc.Operation) v1alpha1.OperationStatus {
	if op.Backup != nil {
		s.Backup = &op.Backup.BackupResult
	}
	switch op.Result {
	case "":
		s.Phase, s.Message = v1alpha1.PhaseRunning, op.Message
		return s
	case rpc.Succeeded:
		return end(s, v1alpha1.PhaseComplete, "Succeeded", op.Message)
	default:
		return end(s, v1alpha1.PhaseFailed, "Failed", op.Message)
	}
}

func requestFor(op v1alpha1.EtcdOperation) rpc.OperationRequest {
	req := rpc.OperationRequest{ID: string(op.UID), By: "the EtcdOperation " + op.Name}
	switch op.Spec.Type {
	case v1alpha1.BackupOperation:
	case v1alpha1.VerifyBackupOperation:
		req.Verify = true
	case v1alpha1.RestartOperation:
		req.Request = &plan.Request{By: req.By, Restart: op.Spec.Member == "", RestartNode: op.Spec.Member}
	case v1alpha1.DefragmentOperation:
		req.Request = &plan.Request{By: req.By, Defrag: true}
	case v1alpha1.RotateCertificatesOperation:
		req.Request = &plan.Request{By: req.By, RotateLeaves: true}
	default:
		// A newer CRD's type: the agent refuses it, and an upgraded one may take it.
		req.Request = new(plan.Request)
	}
	return req
}
