package staticpod

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/internal/platform/kubeadm"
)

// typeAnnotation marks an SELinux type as quorate's, to be taken out at a release.
const typeAnnotation = "quorate.dev/selinux-type"

// grantHostFiles lets a pod use the state directory under SELinux. A pod that
// the user has given options of their own keeps them.
func grantHostFiles(pod *corev1.Pod) {
	c := &pod.Spec.Containers[0]
	own := cmp.Or(c.SecurityContext, new(corev1.SecurityContext))
	if own.SELinuxOptions != nil || cmp.Or(pod.Spec.SecurityContext, new(corev1.PodSecurityContext)).SELinuxOptions != nil {
		return
	}
	own.SELinuxOptions, c.SecurityContext = &corev1.SELinuxOptions{Type: kubeadm.HostSELinuxType}, own
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, typeAnnotation, kubeadm.HostSELinuxType)
}

// revokeHostFiles undoes grantHostFiles.
func revokeHostFiles(pod *corev1.Pod) {
	c, granted := &pod.Spec.Containers[0], pod.Annotations[typeAnnotation]
	delete(pod.Annotations, typeAnnotation)
	if own := c.SecurityContext; granted != "" && own != nil && own.SELinuxOptions != nil && own.SELinuxOptions.Type == granted {
		if own.SELinuxOptions = nil; *own == (corev1.SecurityContext{}) {
			c.SecurityContext = nil
		}
	}
}
