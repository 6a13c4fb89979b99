package operator

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quorate.dev/quorate/api/v1alpha1"
)

// patchServer takes merge patches as an API server does: on what it holds now, unless they name another version.
type patchServer struct {
	client.Client

	held *v1alpha1.Etcd
}

func (s *patchServer) Patch(_ context.Context, object client.Object, patch client.Patch, options ...client.PatchOption) error {
	edits, err1 := patch.Data(object)
	held, err2 := json.Marshal(s.held)
	merged, err3 := jsonpatch.MergePatch(held, edits)
	result := new(v1alpha1.Etcd)
	if err := errors.Join(err1, err2, err3, json.Unmarshal(merged, result), json.Unmarshal(merged, object)); err != nil {
		return err
	}
	if result.ResourceVersion != s.held.ResourceVersion {
		return apierrors.NewConflict(schema.GroupResource{}, result.Name, errors.New("it has been modified"))
	}
	if !slices.Contains(options, client.PatchOption(client.DryRunAll)) {
		s.held = result
	}
	return nil
}

func TestAnEditDuringTheCheckOfTheCRDIsNotTakenForALoss(t *testing.T) {
	whole := specOf(t, "{kubernetes: {clusterOperator: true}}")
	read := &v1alpha1.Etcd{Spec: whole}
	read.ResourceVersion = "1"
	if err := setBase(read, base{Epoch: 1, Cluster: 0xa, Spec: whole}); err != nil {
		t.Fatal(err)
	}
	edited := read.DeepCopy()
	edited.ResourceVersion, edited.Spec.Paused = "2", true
	server := &patchServer{held: edited.DeepCopy()}
	b := &bridge{operator: &operator{kube: &kube{Client: server}}}

	if err := b.checkDefinition(t.Context(), read, whole); !apierrors.IsConflict(err) {
		t.Errorf("want a conflict, got %v", err)
	}
	if diff := cmp.Diff(edited, server.held); diff != "" {
		t.Errorf("the resource was changed: %s", diff)
	}
	if err := b.checkDefinition(t.Context(), edited, whole); err != nil {
		t.Errorf("after a new read: %v", err)
	}
}
