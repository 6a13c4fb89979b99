package operator

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/internal/sys/proxy"
)

// proxyAnnotation changes with the file of secret variables, and so restarts the agent.
const proxyAnnotation = "quorate.dev/proxy-changed"

// passProxy gives the agent the operator's proxy variables, or if it has none,
// those that kubeadm gave the API server.
func (o *operator) passProxy(pod *corev1.Pod, h host) error {
	c, own := &pod.Spec.Containers[0], proxy.Own()
	// Moving the API server's manifest away must not restart the agent.
	if source := cmp.Or(h.apiServer, h.agent); len(own) == 0 && source != nil {
		for _, v := range source.Spec.Containers[0].Env {
			if slices.Contains(proxy.Names, v.Name) && v.ValueFrom == nil {
				c.Env = append(c.Env, v)
			}
		}
	}
	var secret []proxy.Variable
	for _, v := range own {
		if v.Secret() {
			secret = append(secret, v)
		} else {
			// The kubelet would expand $(NAME).
			c.Env = append(c.Env, corev1.EnvVar{Name: v.Name, Value: strings.ReplaceAll(v.Value, "$", "$$")})
		}
	}
	if err := proxy.Save(o.Dir, secret); err != nil || len(secret) == 0 {
		return err
	}
	info, err := os.Stat(proxy.File(o.Dir))
	if err == nil {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, proxyAnnotation, info.ModTime().UTC().Format(time.RFC3339Nano))
	}
	return err
}
