package kubeadm

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// HostSELinuxType is the one type of container that SELinux lets use the host's files.
const HostSELinuxType = "spc_t"

// CheckRoot returns an error if a manifest runs its first container as another user than root.
func CheckRoot(pod *corev1.Pod) error {
	ofPod := cmp.Or(pod.Spec.SecurityContext, new(corev1.PodSecurityContext))
	own := cmp.Or(pod.Spec.Containers[0].SecurityContext, new(corev1.SecurityContext))
	if user := cmp.Or(own.RunAsUser, ofPod.RunAsUser); user != nil && *user != 0 {
		return fmt.Errorf("the pod %s runs as user %d, who cannot read quorate's files: turn off kubeadm's feature gate RootlessControlPlane, or take runAsUser out of the manifest", pod.Name, *user)
	}
	return nil
}
