package operator

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/internal/sys/store"
)

// imageAnnotation names quorate's image on an agent's pod that runs in another.
const imageAnnotation = "quorate.dev/image"

// quorateImage returns the image whose quorate an agent's pod runs.
func quorateImage(agent *corev1.Pod) string {
	return cmp.Or(agent.Annotations[imageAnnotation], agent.Spec.Containers[0].Image)
}

// borrowImage spares the agent an image that needs a pull Secret. A static pod can
// name none, and a kubelet that verifies credentials (KubeletEnsureSecretPulledImages)
// withholds even an image that the operator's pod has pulled. So the agent runs as
// the keeper does: the node's copy of quorate, in an image of the control plane's.
func (o *operator) borrowImage(pod *corev1.Pod, h host) {
	program := o.Dir.Path("bin", "quorate")
	lender := cmp.Or(h.apiServer, h.etcd)
	// Where the copy cannot run, an agent that starts at all can say so.
	if len(o.pullSecrets) == 0 || lender == nil || store.CheckExecutable(program) != nil {
		return
	}
	// An upgrade of Kubernetes is no reason to restart the agent.
	if h.agent != nil && h.agent.Annotations[imageAnnotation] == o.image {
		lender = h.agent
	}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, imageAnnotation, o.image)
	c := &pod.Spec.Containers[0]
	c.Image, c.Command[0] = lender.Spec.Containers[0].Image, program
	c.SecurityContext.RunAsUser = new(int64(0))
}
