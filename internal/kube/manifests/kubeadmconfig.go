package manifests

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// KubeadmConfig is the ConfigMap in kube-system from which kubeadm writes etcd's manifest.
const KubeadmConfig = "kubeadm-config"

// kubeadmConfigAccess lets the operator keep that one ConfigMap.
func kubeadmConfigAccess() []runtime.Object {
	kind := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
	}
	return []runtime.Object{
		&rbacv1.Role{TypeMeta: kind("Role"), ObjectMeta: named(metav1.NamespaceSystem), Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{KubeadmConfig}, Verbs: []string{"list", "watch", "update"},
		}}},
		&rbacv1.RoleBinding{
			TypeMeta: kind("RoleBinding"), ObjectMeta: named(metav1.NamespaceSystem),
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: Operator, Namespace: Namespace}},
			RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: Operator},
		},
	}
}
