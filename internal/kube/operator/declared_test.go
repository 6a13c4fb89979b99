package operator

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/api/v1alpha1"
)

func TestWriteBackLeavesWhatAFileDeclares(t *testing.T) {
	const (
		inResource = "{etcd: {image: old, extraArgs: {a.b: c}}, backup: {recipients: [x]}}"
		inRecord   = "{paused: true, voters: 5, etcd: {image: new, extraArgs: {a.b: d, e: f}}, backup: {recipients: [z, x]}, repair: {replaceAfter: 1h}}"
		kept       = "{voters: 5, etcd: {image: old, extraArgs: {a.b: c, e: f}}, backup: {recipients: [x]}, repair: {replaceAfter: 1h}}"
		applied    = `{"metadata":{"name":"cluster"},"spec":{"paused":false,"repair":{},"etcd":{"image":"old","extraArgs":{"a.b":"c"}},"backup":{"recipients":["x"]}}}`
		managed    = `{"f:spec":{".":{},"f:paused":{},"f:repair":{},"f:etcd":{"f:image":{},"f:extraArgs":{".":{},"f:a.b":{}}},"f:backup":{"f:recipients":{}}}}`
	)
	by := func(manager string, how metav1.ManagedFieldsOperationType) metav1.ObjectMeta {
		return metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{Manager: manager, Operation: how, FieldsV1: metav1.NewFieldsV1(managed)}}}
	}
	for name, c := range map[string]struct {
		meta metav1.ObjectMeta
		want string
	}{
		"client-side apply": {metav1.ObjectMeta{Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: applied}}, kept},
		"server-side apply": {by("kustomize-controller", metav1.ManagedFieldsOperationApply), kept},
		"Helm 3":            {by("helm", metav1.ManagedFieldsOperationUpdate), kept},
		"a patch":           {by("kubectl-patch", metav1.ManagedFieldsOperationUpdate), inRecord},
	} {
		t.Run(name, func(t *testing.T) {
			etcd := &v1alpha1.Etcd{ObjectMeta: c.meta, Spec: specOf(t, inResource)}
			got, err := keeping(specOf(t, inRecord), declared(etcd), etcd.Spec)
			if diff := cmp.Diff(specOf(t, c.want), got); err != nil || diff != "" {
				t.Error(err, diff)
			}
			if fields := overridden(etcd, specOf(t, inRecord)); (len(fields) > 0) != (c.want == kept) {
				t.Errorf("overridden are %q", fields)
			}
		})
	}
}
