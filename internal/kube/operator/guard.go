package operator

import (
	"context"
	"errors"
	"net"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/kube/manifests"
)

// guardName names the budget, and with a node's name each guard pod.
const guardName = "quorate-guard"

// syncGuards keeps the guard pods and their budget. A drain ignores static pods; a
// guard is a pod that it must evict, and that is ready while its node's member is.
// The resource owns them, so deleting it frees every drain.
func (b *bridge) syncGuards(ctx context.Context) error {
	etcd, err := resource(ctx, b.kube)
	if err != nil {
		return err
	}
	var g plan.DrainBudget
	if etcd != nil && !b.released(etcd) {
		known := b.known.Load()
		if known == nil {
			return nil
		}
		g = plan.Drains(known.record, &known.status)
	}
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: ours(guardName)}
	if g.MinAvailable == 0 {
		err = b.drop(ctx, budget)
	} else {
		err = b.keep(ctx, budget, "guard", func() {
			budget.OwnerReferences = ownedBy(etcd)
			budget.Spec = policyv1.PodDisruptionBudgetSpec{
				Selector:     &metav1.LabelSelector{MatchLabels: manifests.Labels("guard")},
				MinAvailable: new(intstr.FromInt(g.MinAvailable)),
				// The election after a leader's death makes the survivors' guards unready too.
				UnhealthyPodEvictionPolicy: new(policyv1.IfHealthyBudget),
			}
		})
	}
	return errors.Join(err, b.syncGuardPods(ctx, etcd, g.Guarded))
}

func (b *bridge) syncGuardPods(ctx context.Context, etcd *v1alpha1.Etcd, guarded []cluster.Node) error {
	nodes, err := b.kube.controlPlane(ctx)
	if err != nil {
		return err
	}
	var pods corev1.PodList
	if err := b.kube.List(ctx, &pods, client.MatchingLabels(manifests.Labels("guard"))); err != nil {
		return err
	}
	// An evicted guard stays away while its node is cordoned, which holds up the next drain.
	open := func(name string) bool { return nodes[name] != nil && !nodes[name].Spec.Unschedulable }
	// Guards of an older image are replaced one at a time.
	mayReplace := len(pods.Items) == len(guarded) && !slices.ContainsFunc(pods.Items, notReady)

	var errs []error
	for _, pod := range pods.Items {
		node := pod.Spec.NodeName
		stale := mayReplace && pod.Spec.Containers[0].Image != b.image && open(node)
		ended := pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
		if stale || ended || !slices.ContainsFunc(guarded, func(n cluster.Node) bool { return n.Name == node }) {
			mayReplace = false
			errs = append(errs, client.IgnoreNotFound(b.kube.Delete(ctx, &pod, client.Preconditions{UID: &pod.UID})))
		}
	}
	for _, n := range guarded {
		if open(n.Name) && !slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool { return p.Spec.NodeName == n.Name }) {
			errs = append(errs, client.IgnoreAlreadyExists(b.kube.Create(ctx, b.guardPod(etcd, n))))
		}
	}
	return errors.Join(errs...)
}

func notReady(pod corev1.Pod) bool {
	return !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// ownedBy names a controller, without which `kubectl drain` wants --force.
func ownedBy(etcd *v1alpha1.Etcd) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.Kind, Name: etcd.Name, UID: etcd.UID, Controller: new(true)}}
}

func (o *operator) guardPod(etcd *v1alpha1.Etcd, n cluster.Node) *corev1.Pod {
	// The kubelet asks etcd itself, so the budget holds with no operator and no agent.
	// On IPv6, an older keeper listens only where every keeper does.
	at := n.Address.EtcdMetrics()
	if n.Unmanaged {
		at = n.Address.EtcdHealth()
	}
	host, port, _ := net.SplitHostPort(at)
	security := manifests.Confined()
	security.RunAsUser, security.RunAsNonRoot = new(int64(65534)), new(true)
	pod := &corev1.Pod{
		ObjectMeta: ours(guardName + "-" + n.Name),
		Spec: corev1.PodSpec{
			NodeName:                     n.Name,
			HostNetwork:                  true,
			DNSPolicy:                    corev1.DNSDefault,
			PriorityClassName:            "system-cluster-critical",
			Tolerations:                  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			ImagePullSecrets:             o.pullSecrets,
			AutomountServiceAccountToken: new(false),
			// An eviction then needs no answer from the kubelet, which may be dead.
			TerminationGracePeriodSeconds: new(int64(0)),
			Containers: []corev1.Container{{
				Name:            "guard",
				Image:           o.image,
				ImagePullPolicy: corev1.PullIfNotPresent,
				Command:         []string{"quorate", "guard"},
				Resources:       manifests.Requests("1m", "16Mi"),
				SecurityContext: security,
				ReadinessProbe: &corev1.Probe{
					ProbeHandler:     corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Host: host, Port: intstr.Parse(port), Path: "/readyz"}},
					PeriodSeconds:    2,
					TimeoutSeconds:   2,
					FailureThreshold: 2,
				},
			}},
		},
	}
	pod.Labels, pod.OwnerReferences = manifests.Labels("guard"), ownedBy(etcd)
	return pod
}
