package manifests

import (
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"quorate.dev/quorate/internal/remote"
)

// gateway returns what `kubectl quorate` needs: the Service, the accounts whose
// tokens open it, the operator's right to check those, and the roles for people.
func gateway() []runtime.Object {
	called := func(namespace, name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: Labels("gateway")}
	}
	objects := []runtime.Object{
		&corev1.Service{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}, ObjectMeta: called(Namespace, remote.Service),
			Spec: corev1.ServiceSpec{
				ClusterIP: corev1.ClusterIPNone,
				Selector:  Labels("operator"),
				Ports:     []corev1.ServicePort{{Name: remote.PortName, Protocol: corev1.ProtocolTCP, Port: remote.Port, TargetPort: intstr.FromInt32(remote.Port)}},
			},
		},
		clusterRole(remote.Service, "gateway", []rbacv1.PolicyRule{
			{APIGroups: []string{authenticationv1.GroupName}, Resources: []string{"tokenreviews"}, Verbs: []string{"create"}},
		}),
		&rbacv1.ClusterRoleBinding{
			TypeMeta: metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRoleBinding"}, ObjectMeta: called("", remote.Service),
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: Operator, Namespace: Namespace}},
			RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: remote.Service},
		},
	}
	for _, role := range remote.Roles {
		objects = append(objects, &corev1.ServiceAccount{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: called(Namespace, role.Account()),
			AutomountServiceAccountToken: new(false),
		})
	}
	return append(objects, peoplesRoles()...)
}
