package operator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/spec"
)

// fieldPath names a field of the spec.
type fieldPath []string

// declared returns the fields of the spec that a file names. Whatever applies
// that file would put back what the operator wrote there. An edit or a patch is
// made once, and so declares nothing.
func declared(etcd *v1alpha1.Etcd) []fieldPath {
	paths := leaves([]byte(etcd.Annotations[corev1.LastAppliedConfigAnnotation]), "", nil)
	for _, m := range etcd.ManagedFields {
		// Helm 3 patches from its own copy of the file.
		if m.FieldsV1 != nil && (m.Operation == metav1.ManagedFieldsOperationApply || m.Manager == "helm") {
			paths = append(paths, leaves(m.FieldsV1.GetRawBytes(), "f:", nil)...)
		}
	}
	var inSpec []fieldPath
	for _, p := range paths {
		if len(p) > 1 && p[0] == "spec" {
			inSpec = append(inSpec, p[1:])
		}
	}
	return inSpec
}

// leaves returns the paths in a JSON document that hold no further field.
func leaves(document []byte, prefix string, at fieldPath) []fieldPath {
	var fields map[string]json.RawMessage
	if json.Unmarshal(document, &fields) != nil || len(fields) == 0 {
		return []fieldPath{at}
	}
	var paths []fieldPath
	for key, value := range fields {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			paths = append(paths, leaves(value, prefix, slices.Concat(at, fieldPath{name}))...)
		}
	}
	return paths
}

// keeping returns a spec with some of its fields as another has them.
func keeping(s v1alpha1.Spec, fields []fieldPath, from v1alpha1.Spec) (kept v1alpha1.Spec, err error) {
	if len(fields) == 0 {
		return s, nil
	}
	to, err1 := runtime.DefaultUnstructuredConverter.ToUnstructured(&s)
	source, err2 := runtime.DefaultUnstructuredConverter.ToUnstructured(&from)
	if err := errors.Join(err1, err2); err != nil {
		return kept, err
	}
	for _, path := range fields {
		value, found, _ := unstructured.NestedFieldNoCopy(source, path...)
		other, _, _ := unstructured.NestedFieldNoCopy(to, path...)
		switch {
		case isObject(value) || isObject(other): // `etcd: {}` declares none of its fields.
		case found:
			err = errors.Join(err, unstructured.SetNestedField(to, value, path...))
		default:
			unstructured.RemoveNestedField(to, path...)
		}
	}
	err = errors.Join(err, runtime.DefaultUnstructuredConverter.FromUnstructured(to, &kept))
	return kept, err
}

func isObject(value any) bool {
	_, ok := value.(map[string]any)
	return ok
}

// overridden lists the declared fields in which the cluster's spec differs from the resource's.
func overridden(etcd *v1alpha1.Etcd, inForce v1alpha1.Spec) []string {
	asked, err := keeping(inForce, declared(etcd), etcd.Spec)
	if err != nil {
		return []string{err.Error()}
	}
	asked.Etcd.Image = cmp.Or(asked.Etcd.Image, inForce.Etcd.Image)
	return spec.Diff(asked, inForce)
}

// keptClaim is all that the operator stays a manager of. Without it, a server-side apply
// that stops naming one of these maps would take along what the operator wrote there.
const keptClaim = `{"f:metadata":{"f:annotations":{"f:` + baseAnnotation + `":{}}},"f:spec":{".":{},"f:etcd":{".":{},"f:extraArgs":{}}}}`

// disown gives up the operator's claim to the values that it has written back, or
// a server-side apply that names one of them later would be refused as a conflict.
func (b *bridge) disown(ctx context.Context, etcd *v1alpha1.Etcd) error {
	value := func(p fieldPath) bool {
		return len(p) > 0 && p[0] == "spec" && !slices.Contains([]string{"spec", "spec.etcd", "spec.etcd.extraArgs"}, strings.Join(p, "."))
	}
	i := slices.IndexFunc(etcd.ManagedFields, func(m metav1.ManagedFieldsEntry) bool {
		return m.Manager == manifests.Operator && m.Subresource == "" && m.FieldsV1 != nil && slices.ContainsFunc(leaves(m.FieldsV1.GetRawBytes(), "f:", nil), value)
	})
	if i < 0 {
		return nil
	}
	after := etcd.DeepCopy()
	after.ManagedFields[i].FieldsV1 = metav1.NewFieldsV1(keptClaim)
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	return b.kube.Patch(ctx, after, client.MergeFromWithOptions(etcd, client.MergeFromWithOptimisticLock{}))
}
