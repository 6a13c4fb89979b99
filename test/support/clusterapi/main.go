// Command clusterapi does to a cluster what Cluster API's KubeadmControlPlane would, with
// that controller's own code. It is a module of its own, to keep Cluster API out of quorate's.
//
//	clusterapi PKI upgrade VERSION    writes kubeadm-config, as before each step of a rollout
//	clusterapi PKI check NODE...      fails unless the machines pass the checks before a step
//	clusterapi PKI remove NODE HEIR   hands on leadership, and removes the node's member
//
// PKI is the directory of etcd's CA, and KUBECONFIG names the cluster.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/blang/semver/v4"
	"github.com/go-logr/logr"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	kcp "sigs.k8s.io/cluster-api/controlplane/kubeadm/pkg"
	etcdutil "sigs.k8s.io/cluster-api/controlplane/kubeadm/pkg/etcd/util"
	"sigs.k8s.io/cluster-api/util/cache"
	"sigs.k8s.io/cluster-api/util/collections"
	"sigs.k8s.io/cluster-api/util/conditions"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func main() {
	ctrl.SetLogger(logr.Discard())
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	usage := errors.New("usage: clusterapi PKI upgrade VERSION | check NODE... | remove NODE HEIR")
	if len(args) < 3 {
		return usage
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	w, err := connect(ctx, args[0])
	switch verb, args := args[1], args[2:]; {
	case err != nil:
		return err
	case verb == "upgrade":
		version, err := semver.Parse(args[0])
		if err != nil {
			return err
		}
		return w.UpdateClusterConfiguration(ctx, version, w.UpdateEtcdLocalInKubeadmConfigMap(bootstrapv1.LocalEtcd{}))
	case verb == "check":
		return check(inspect(ctx, w, args))
	case verb == "remove" && len(args) == 2:
		plane := inspect(ctx, w, args)
		member := etcdutil.MemberForName(plane.EtcdMembers, args[0])
		if member == nil {
			return fmt.Errorf("found no member on %s: %w", args[0], check(plane))
		}
		if err := w.ForwardEtcdLeadership(ctx, args[0], args[1]); err != nil {
			return err
		}
		return w.RemoveEtcdMember(ctx, member, plane.Nodes)
	}
	return usage
}

// management stands in for the management cluster, which holds the way to the cluster and etcd's CA.
type management struct {
	clustercache.ClusterCache
	client.Reader

	config   *rest.Config
	workload client.Client
	pki      string
}

func (m management) GetRESTConfig(context.Context, client.ObjectKey) (*rest.Config, error) {
	return m.config, nil
}

func (m management) GetClient(context.Context, client.ObjectKey) (client.Client, error) {
	return m.workload, nil
}

func (m management) Get(_ context.Context, _ client.ObjectKey, secret client.Object, _ ...client.GetOption) error {
	cert, certErr := os.ReadFile(filepath.Join(m.pki, "ca.crt"))
	key, keyErr := os.ReadFile(filepath.Join(m.pki, "ca.key"))
	secret.(*corev1.Secret).Data = map[string][]byte{corev1.TLSCertKey: cert, corev1.TLSPrivateKeyKey: key}
	return errors.Join(certErr, keyErr)
}

func connect(ctx context.Context, pki string) (kcp.WorkloadCluster, error) {
	config, err := ctrl.GetConfig()
	if err != nil {
		return nil, err
	}
	m := management{config: config, pki: pki}
	if m.workload, err = client.New(config, client.Options{}); err != nil {
		return nil, err
	}
	return (&kcp.Management{
		Client: m, SecretCachingClient: m, ClusterCache: m, ClientCertCache: cache.New[kcp.ClientCertEntry](ctx, time.Hour),
		EtcdDialTimeout: 10 * time.Second, EtcdCallTimeout: 15 * time.Second, EtcdLogger: zap.NewNop(),
	}).GetWorkloadCluster(ctx, new(clusterv1.Cluster), bootstrapv1.EncryptionAlgorithmRSA2048)
}

// inspect sets the conditions of a control plane that has a machine for each node.
func inspect(ctx context.Context, w kcp.WorkloadCluster, nodes []string) *kcp.ControlPlane {
	plane := &kcp.ControlPlane{KCP: new(controlplanev1.KubeadmControlPlane), Cluster: new(clusterv1.Cluster), Machines: collections.New()}
	for _, name := range nodes {
		plane.Machines.Insert(&clusterv1.Machine{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Status:     clusterv1.MachineStatus{NodeRef: clusterv1.MachineNodeReference{Name: name}},
		})
	}
	w.UpdateStaticPodConditions(ctx, plane)
	w.UpdateEtcdConditions(ctx, plane)
	return plane
}

func check(plane *kcp.ControlPlane) error {
	var failures []error
	for _, kind := range []string{
		controlplanev1.KubeadmControlPlaneEtcdClusterHealthyCondition,
		controlplanev1.KubeadmControlPlaneControlPlaneComponentsHealthyCondition,
	} {
		if !conditions.IsTrue(plane.KCP, kind) {
			failures = append(failures, fmt.Errorf("%s is not true: %s", kind, conditions.GetMessage(plane.KCP, kind)))
		}
	}
	if !plane.EtcdMembersAndMachinesAreMatching {
		failures = append(failures, errors.New("etcd's members are not the machines"))
	}
	return errors.Join(failures...)
}
