package operator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/spec"
	"quorate.dev/quorate/internal/sys/store"
	"quorate.dev/quorate/internal/sys/units"
)

// lossError means that carrying the spec either way would drop a field.
type lossError struct{ error }

// readWhole reads the resource past the cache. It returns a lossError with it
// unless the operator knows all of its spec, and it can hold all of the record's.
func (b *bridge) readWhole(ctx context.Context, record *cluster.Record) (*v1alpha1.Etcd, error) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	raw := new(unstructured.Unstructured)
	raw.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(v1alpha1.Kind))
	if err := b.kube.live.Get(ctx, client.ObjectKey{Name: v1alpha1.Name}, raw); err != nil || raw.GetDeletionTimestamp() != nil {
		return nil, client.IgnoreNotFound(err)
	}
	data, err := raw.MarshalJSON()
	if err != nil {
		return nil, err
	}
	etcd := new(v1alpha1.Etcd)
	if err := json.Unmarshal(data, etcd); err != nil {
		return nil, err
	}
	if err := checkKnown(data); err != nil {
		return etcd, lossError{fmt.Errorf("the operator on %s is too old for the resource's spec (%w); upgrade quorate, or take that field out", b.Node, err)}
	}
	if record == nil || cluster.SpecLevel(record.Spec) == cluster.FirstLevel {
		return etcd, nil
	}
	return etcd, b.checkDefinition(ctx, etcd, record.Spec)
}

// checkKnown names a field of a resource's spec that this quorate does not know.
func checkKnown(resource []byte) error {
	var whole struct {
		Spec json.RawMessage `json:"spec"`
	}
	if err := json.Unmarshal(units.Canonical(resource), &whole); err != nil || whole.Spec == nil {
		return err
	}
	if err := store.UnmarshalStrictly(whole.Spec, new(v1alpha1.Spec)); err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// checkDefinition finds out whether the API server would keep all of a spec. Under
// an older CRD, which a downgrade or a restore puts back, it drops newer fields
// from the resource, and that looks just like a person's edit.
func (b *bridge) checkDefinition(ctx context.Context, etcd *v1alpha1.Etcd, whole v1alpha1.Spec) error {
	kept := etcd.DeepCopy()
	kept.Spec = *whole.DeepCopy()
	// Without the lock, an edit made since the read would come back in kept, and pass for the CRD's doing.
	trial := client.MergeFromWithOptions(etcd, client.MergeFromWithOptimisticLock{})
	// An invalid value says nothing of the fields, and an edit may be about to mend it.
	if err := b.kube.Patch(ctx, kept, trial, client.DryRunAll); apierrors.IsInvalid(err) {
		return nil
	} else if err != nil {
		return err
	}
	dropped := spec.Diff(whole, kept.Spec)
	if len(dropped) == 0 {
		return nil
	}
	// Once they are gone from the base too, they come back from the record with the CRD.
	if old := baseOf(etcd); old != nil {
		without, err := merge(whole, kept.Spec, old.Spec)
		if err == nil && len(spec.Diff(old.Spec, without)) > 0 {
			err = b.rebase(ctx, etcd, base{old.Epoch, old.Cluster, without})
		}
		if err != nil {
			return err
		}
	}
	return lossError{fmt.Errorf("the resource's CRD is too old for the cluster's spec, and would drop a setting (%s); apply the manifests of the quorate that made it", strings.Join(dropped, ", "))}
}
