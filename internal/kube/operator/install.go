package operator

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/node/record"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/sys/store"
)

// installCLI copies this program to the host. The copy is also the keeper's
// command in etcd's pod; it is replaced by a rename, which a running keeper
// does not notice. It refuses to downgrade a node whose record it cannot read.
func installCLI(dir store.Dir) error {
	if _, _, err := record.Read(store.OS, dir); errors.Is(err, store.ErrNewer) {
		return fmt.Errorf("the node keeps its quorate until the cluster's newer settings are taken out: %w", err)
	}
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	return writeIfChanged(dir.Path("bin", "quorate"), self, 0o755)
}

func writeIfChanged(path string, data []byte, perm fs.FileMode) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	return store.OS.WriteFile(path, data, perm)
}

// host is what the agent's pod is made from. A manifest that is missing is nil.
type host struct {
	node                   *corev1.Node
	etcd, apiServer, agent *corev1.Pod
	addresses              []netip.Addr
}

func (o *operator) readHost(node *corev1.Node) (host, error) {
	h := host{node: node}
	for name, pod := range map[string]**corev1.Pod{kubeadm.Etcd: &h.etcd, kubeadm.APIServer: &h.apiServer} {
		var err error
		if *pod, err = kubeadm.ReadPod(o.Kubeadm.Manifest(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return h, err
		}
	}
	// A damaged manifest of the agent's is as good as none: it is written anew.
	h.agent, _ = kubeadm.ReadPod(o.Kubeadm.Manifest(kubeadm.Agent))
	own, err := net.InterfaceAddrs()
	for _, a := range own {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			h.addresses = append(h.addresses, prefix.Addr())
		}
	}
	return h, err
}

// address returns where the member is: where etcd or the agent has been so far,
// while the host still has that address, or else where the Node is.
func (h host) address() (cluster.Address, error) {
	var candidates []string
	if h.etcd != nil {
		first, _, _ := strings.Cut(h.etcd.Annotations[kubeadm.EtcdClientURLs], ",")
		candidates = append(candidates, strings.TrimPrefix(first, "https://"))
	}
	if h.agent != nil {
		address, _ := kubeadm.Flag(h.agent, "address")
		candidates = append(candidates, address)
	}
	if h.apiServer != nil {
		address, _ := kubeadm.Flag(h.apiServer, "advertise-address")
		candidates = append(candidates, address)
	}
	for _, candidate := range append(candidates, internalIPs(h.node)...) {
		address, err := cluster.ParseAddress(candidate)
		if err != nil {
			continue
		}
		if _, err := netip.ParseAddr(address.Host); err != nil || h.has(address) {
			return address, nil
		}
	}
	return cluster.Address{}, fmt.Errorf("neither etcd's manifest nor the Node %s names an address that this host has", h.node.Name)
}

// has reports whether the address is an IP address of this host's.
func (h host) has(address cluster.Address) bool {
	ip, err := netip.ParseAddr(address.Host)
	return err == nil && slices.Contains(h.addresses, ip)
}

func internalIPs(node *corev1.Node) []string {
	var ips []string
	for _, a := range node.Status.Addresses {
		if a.Type == corev1.NodeInternalIP {
			ips = append(ips, a.Address)
		}
	}
	return ips
}

// dataDir returns where etcd's data lies on the host. Once quorate has wrapped
// etcd's manifest, only the agent's says so.
func (h host) dataDir() string {
	for _, pod := range []*corev1.Pod{h.etcd, h.agent} {
		if pod == nil {
			continue
		}
		if inside, ok := kubeadm.Flag(pod, "data-dir"); ok {
			if dir, ok := kubeadm.HostPath(pod, inside); ok {
				return dir
			}
		}
	}
	if h.etcd != nil {
		if dir, ok := kubeadm.Volume(h.etcd, "etcd-data"); ok {
			return dir
		}
	}
	return kubeadm.DefaultDataDir
}

// trustStores are the volumes in which kubeadm gives the API server the host's
// CAs. The agent needs them to reach a backup's destination.
var trustStores = []string{
	"ca-certs", "etc-ca-certificates", "etc-pki", "etc-pki-ca-trust", "etc-pki-tls-certs",
	"usr-share-ca-certificates", "usr-local-share-ca-certificates",
}

// agentPod returns the agent's static pod, which sees every host directory at its own path.
func (o *operator) agentPod(h host) (*corev1.Pod, error) {
	address, err := h.address()
	if err != nil {
		return nil, err
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: kubeadm.Agent, Namespace: metav1.NamespaceSystem, Labels: manifests.Labels("agent")},
		Spec: corev1.PodSpec{
			HostNetwork: true,
			// It checks which etcd really runs, and restarts the API server with a signal.
			HostPID:           true,
			PriorityClassName: "system-node-critical",
			Priority:          new(int32(2000001000)),
			Containers: []corev1.Container{{
				Name:            "agent",
				Image:           o.image,
				ImagePullPolicy: corev1.PullIfNotPresent,
				Command: []string{
					"quorate", "agent", "--dir=" + string(o.Dir), "--name=" + o.Node, "--address=" + address.String(),
					"--data-dir=" + h.dataDir(), "--kubeadm=" + string(o.Kubeadm),
				},
				Resources:       manifests.Requests("20m", "60Mi"),
				SecurityContext: &corev1.SecurityContext{Privileged: new(true)},

				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
		},
	}
	// The metrics Service lists each Node's first address, which need not be etcd's.
	if ips := internalIPs(h.node); len(ips) > 0 && ips[0] != address.Host && net.ParseIP(ips[0]) != nil {
		kubeadm.SetFlag(pod, "metrics-ip", ips[0])
	}
	kubeadm.Mount(&pod.Spec, "state", string(o.Dir), false)
	kubeadm.Mount(&pod.Spec, "kubernetes", string(o.Kubeadm), false)
	kubeadm.Mount(&pod.Spec, "etcd-data", h.dataDir(), false)
	// Moving the API server's manifest away, as people do to stop it, must not restart the agent.
	source := cmp.Or(h.apiServer, h.agent, new(corev1.Pod))
	for _, name := range trustStores {
		if dir, ok := kubeadm.Volume(source, name); ok {
			kubeadm.Mount(&pod.Spec, name, dir, true)
		}
	}
	return pod, nil
}
