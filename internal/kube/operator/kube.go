package operator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/sys/pace"
)

// kube is the connection to Kubernetes. Its Client reads from the cache.
type kube struct {
	client.Client

	live  client.Reader
	cache cache.Cache
	// operations is a cache of its own, which nothing else waits for: a restore may take its CRD away.
	operations cache.Cache
	config     *rest.Config
	changes    pace.Signal
}

func connect(ctx context.Context, dir kubeadm.Dir) (*kube, error) {
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, fmt.Errorf("the operator runs only in the pod that `quorate manifests` describes: %w", err)
	}
	config.Dial = dialLocalFirst(dir)
	// The proxy variables of this pod are meant for the agent's backups.
	config.Proxy = http.ProxyURL(nil)
	config.UserAgent = manifests.Operator
	config.QPS, config.Burst = 50, 100

	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), policyv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	// The kinds are fixed, so nothing waits for discovery.
	mapper := meta.NewDefaultRESTMapper(nil)
	add := func(group schema.GroupVersion, scope meta.RESTScope, kinds ...string) {
		for _, kind := range kinds {
			mapper.Add(group.WithKind(kind), scope)
			mapper.Add(group.WithKind(kind+"List"), scope)
		}
	}
	add(v1alpha1.GroupVersion, meta.RESTScopeRoot, v1alpha1.Kind, v1alpha1.OperationKind)
	add(clusterOperatorKind.GroupVersion(), meta.RESTScopeRoot, clusterOperatorKind.Kind)
	add(corev1.SchemeGroupVersion, meta.RESTScopeRoot, "Node")
	add(corev1.SchemeGroupVersion, meta.RESTScopeNamespace, "Pod", "ConfigMap", "Secret", "Service", "Event")
	add(policyv1.SchemeGroupVersion, meta.RESTScopeNamespace, "PodDisruptionBudget")

	k := &kube{config: config}
	controlPlane, err := labels.Parse(manifests.ControlPlaneLabel)
	if err != nil {
		return nil, err
	}
	if k.cache, err = cache.New(config, cache.Options{
		Scheme:            scheme,
		Mapper:            mapper,
		DefaultNamespaces: map[string]cache.Config{manifests.Namespace: {}},
		ByObject:          map[client.Object]cache.ByObject{&corev1.Node{}: {Label: controlPlane}},
	}); err != nil {
		return nil, err
	}
	if k.operations, err = cache.New(config, cache.Options{Scheme: scheme, Mapper: mapper}); err != nil {
		return nil, err
	}
	if k.live, err = client.New(config, client.Options{Scheme: scheme, Mapper: mapper}); err != nil {
		return nil, err
	}
	if k.Client, err = client.New(config, client.Options{Scheme: scheme, Mapper: mapper, Cache: &client.CacheOptions{Reader: k.cache}}); err != nil {
		return nil, err
	}
	if err := k.watch(ctx, k.operations, &v1alpha1.EtcdOperation{}); err != nil {
		return nil, err
	}
	return k, k.watch(ctx, k.cache, &v1alpha1.Etcd{}, &corev1.Node{}, &corev1.Pod{}, &corev1.ConfigMap{}, &corev1.Secret{}, &corev1.Service{}, &policyv1.PodDisruptionBudget{})
}

func (k *kube) watch(ctx context.Context, in cache.Cache, kinds ...client.Object) error {
	for _, kind := range kinds {
		informer, err := in.GetInformer(ctx, kind)
		if err != nil {
			return err
		}
		if _, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { k.changes.Notify() },
			UpdateFunc: func(_, _ any) { k.changes.Notify() },
			DeleteFunc: func(any) { k.changes.Notify() },
		}); err != nil {
			return err
		}
	}
	return nil
}

// dialLocalFirst prefers the node's own API server, which needs no Service
// proxy and does not go away when another node does.
func dialLocalFirst(dir kubeadm.Dir) func(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: 3 * time.Second}
	return func(ctx context.Context, network, service string) (net.Conn, error) {
		if pod, err := kubeadm.ReadPod(dir.Manifest(kubeadm.APIServer)); err == nil {
			if conn, err := dialer.DialContext(ctx, network, pod.Annotations[kubeadm.APIServerEndpoint]); err == nil {
				return conn, nil
			}
		}
		return dialer.DialContext(ctx, network, service)
	}
}

// ownPod returns the spec of the operator's pod. It waits for Kubernetes
// rather than fail, because a crash would add the kubelet's back-off to an outage.
func (k *kube) ownPod(ctx context.Context, name string) (*corev1.PodSpec, error) {
	for ; ctx.Err() == nil; pace.Sleep(ctx, 2*period) {
		var pod corev1.Pod
		callCtx, cancel := context.WithTimeout(ctx, passTimeout)
		err := k.live.Get(callCtx, client.ObjectKey{Namespace: manifests.Namespace, Name: name}, &pod)
		cancel()
		if err == nil {
			return &pod.Spec, nil
		}
		slog.Warn("waiting for Kubernetes", "cause", err)
	}
	return nil, ctx.Err()
}

// resource returns the Etcd resource, or nil if there is none or it is being deleted.
func resource(ctx context.Context, from client.Reader) (*v1alpha1.Etcd, error) {
	etcd := new(v1alpha1.Etcd)
	if err := from.Get(ctx, client.ObjectKey{Name: v1alpha1.Name}, etcd); err != nil || etcd.DeletionTimestamp != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return etcd, nil
}

// controlPlane returns the control-plane Nodes by name.
func (k *kube) controlPlane(ctx context.Context) (map[string]*corev1.Node, error) {
	var list corev1.NodeList
	if err := k.List(ctx, &list); err != nil {
		return nil, err
	}
	nodes := map[string]*corev1.Node{}
	for i := range list.Items {
		nodes[list.Items[i].Name] = &list.Items[i]
	}
	return nodes, nil
}
