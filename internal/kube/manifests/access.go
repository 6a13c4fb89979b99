package manifests

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"quorate.dev/quorate/api/v1alpha1"
)

// The objects that the operator keeps. Its roles let it change no others of their kinds.
const (
	Endpoints       = "etcd-endpoints"
	CABundle        = "etcd-ca-bundle"
	ClientSecret    = "etcd-client"
	Guard           = "quorate-guard"
	ClusterOperator = "etcd"
)

// access returns the operator's account and what it may do. RBAC cannot limit
// `create`, or the `list` of a whole kind, to a name.
func access() []runtime.Object {
	rule := func(group, resources, verbs string, names ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs), ResourceNames: names}
	}
	kind := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
	}
	ref := func(kind string) rbacv1.RoleRef {
		return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: Operator}
	}
	account := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: Operator, Namespace: Namespace}}
	return []runtime.Object{
		&corev1.ServiceAccount{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: named(Namespace)},

		&rbacv1.ClusterRole{TypeMeta: kind("ClusterRole"), ObjectMeta: named(""), Rules: []rbacv1.PolicyRule{
			rule(v1alpha1.GroupVersion.Group, "etcds", "get list watch"),
			rule(v1alpha1.GroupVersion.Group, "etcds", "patch", v1alpha1.Name),
			rule(v1alpha1.GroupVersion.Group, "etcds/status", "update", v1alpha1.Name),
			rule(v1alpha1.GroupVersion.Group, "etcdoperations", "list watch delete"),
			rule(v1alpha1.GroupVersion.Group, "etcdoperations/status", "update"),
			rule("config.openshift.io", "clusteroperators", "create"),
			rule("config.openshift.io", "clusteroperators", "get delete", ClusterOperator),
			rule("config.openshift.io", "clusteroperators/status", "update", ClusterOperator),
			rule("", "nodes", "get list watch"),
		}},
		&rbacv1.ClusterRoleBinding{TypeMeta: kind("ClusterRoleBinding"), ObjectMeta: named(""), Subjects: account, RoleRef: ref("ClusterRole")},

		&rbacv1.Role{TypeMeta: kind("Role"), ObjectMeta: named(Namespace), Rules: []rbacv1.PolicyRule{
			rule("", "configmaps secrets services", "list watch create"),
			rule("", "configmaps", "update delete", Endpoints, CABundle),
			rule("", "secrets", "update delete", ClientSecret),
			rule("", "services", "update delete", MetricsService),
			rule("", "pods", "get list watch create delete"),
			rule("policy", "poddisruptionbudgets", "list watch create"),
			rule("policy", "poddisruptionbudgets", "update delete", Guard),
			rule("coordination.k8s.io", "leases", "create"),
			rule("coordination.k8s.io", "leases", "get update", Operator),
		}},
		&rbacv1.RoleBinding{TypeMeta: kind("RoleBinding"), ObjectMeta: named(Namespace), Subjects: account, RoleRef: ref("Role")},

		// Kubernetes keeps the Events of a cluster-scoped object in the default namespace.
		&rbacv1.Role{TypeMeta: kind("Role"), ObjectMeta: named(metav1.NamespaceDefault), Rules: []rbacv1.PolicyRule{
			rule("", "events", "create"),
		}},
		&rbacv1.RoleBinding{TypeMeta: kind("RoleBinding"), ObjectMeta: named(metav1.NamespaceDefault), Subjects: account, RoleRef: ref("Role")},
	}
}
