package operator

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/pki"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/sys/store"
)

// kubeadmHost has etcd at 10.77.0.11, and its Node on a second network.
func kubeadmHost(t *testing.T) host {
	t.Helper()
	etcd, err := kubeadm.ReadPod("../../platform/kubeadm/testdata/etcd.yaml")
	if err != nil {
		t.Fatal(err)
	}
	node := &corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "10.88.0.1"}}}}
	return host{node: node, etcd: etcd, addresses: []netip.Addr{netip.MustParseAddr("10.88.0.1"), netip.MustParseAddr("10.77.0.11")}}
}

func agentPodOf(t *testing.T, h host) *corev1.Pod {
	t.Helper()
	pod, err := (&operator{Config: Config{Dir: manifests.StateDir, Kubeadm: kubeadm.DefaultDir}}).agentPod(h)
	if err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestTheAgentIsWhereEtcdIs(t *testing.T) {
	h := kubeadmHost(t)
	check := func(flag, want string) {
		t.Helper()
		h.agent = agentPodOf(t, h)
		if got, _ := kubeadm.Flag(h.agent, flag); got != want {
			t.Errorf("--%s=%s, want %s", flag, got, want)
		}
	}
	h.etcd.Spec.Volumes[1].HostPath.Path = "/mnt/fast"
	kubeadm.SetFlag(h.etcd, "data-dir", "/var/lib/etcd/data")
	check("address", "10.77.0.11:2379")
	check("data-dir", "/mnt/fast/data")
	check("metrics-ip", "10.88.0.1")

	// kubeadm moves the manifest away during an upgrade.
	h.etcd = nil
	check("address", "10.77.0.11:2379")
	check("data-dir", "/mnt/fast/data")

	h.addresses = h.addresses[:1]
	check("address", "10.88.0.1:2379")
	check("metrics-ip", "")
}

func TestTheAgentSeesWhatBackupsNeed(t *testing.T) {
	h := kubeadmHost(t)
	pod := agentPodOf(t, h)
	own := len(pod.Spec.Volumes)
	mountBackups(pod, nil, &v1alpha1.Backup{
		Destination: "/srv/backups/",
		Include:     []string{"/etc/kubernetes", "/etc/kubernetes/pki", "/srv/keys/a", "/srv/keys/b", "/usr/secret", "/"},
	})
	var got []string
	for _, m := range pod.Spec.Containers[0].VolumeMounts[own:] {
		got = append(got, fmt.Sprint(m.MountPath, " ", m.ReadOnly))
	}
	if diff := cmp.Diff([]string{"/srv/backups false", "/srv/keys true", "/usr/secret true"}, got); diff != "" {
		t.Error(diff)
	}

	if file := pod.Spec.Volumes[len(pod.Spec.Volumes)-1].HostPath; file.Type != nil {
		t.Errorf("%s may be a file, and is mounted as %s", file.Path, *file.Type)
	}

	again := agentPodOf(t, h)
	mountBackups(again, pod, nil)
	if diff := cmp.Diff(pod, again); diff != "" {
		t.Errorf("the pod changed while its agent was silent: %s", diff)
	}
}

func TestTheAgentStaysWhenTheAPIServerIsMovedAway(t *testing.T) {
	h := kubeadmHost(t)
	var err error
	if h.apiServer, err = kubeadm.ReadPod("../../platform/kubeadm/testdata/kube-apiserver.yaml"); err != nil {
		t.Fatal(err)
	}
	h.agent = agentPodOf(t, h)
	if _, found := kubeadm.Volume(h.agent, "ca-certs"); !found {
		t.Fatal("the agent does not see the host's CAs")
	}
	h.apiServer = nil
	if diff := cmp.Diff(h.agent, agentPodOf(t, h)); diff != "" {
		t.Error(diff)
	}
}

func TestANodeWithANewerRecordIsNotDowngraded(t *testing.T) {
	dir := store.Dir(t.TempDir())
	program := dir.Path("bin", "quorate")
	if err := errors.Join(
		store.Save(store.OS, dir.Secrets(), pki.NewSecrets()),
		store.OS.WriteFile(dir.Record(), []byte(`{"format":99,"data":{}}`), 0o600),
		store.OS.WriteFile(program, []byte("newer"), 0o755),
	); err != nil {
		t.Fatal(err)
	}
	err := installCLI(dir)
	if got, _ := os.ReadFile(program); !errors.Is(err, store.ErrNewer) || string(got) != "newer" {
		t.Errorf("the program has %d bytes; %v", len(got), err)
	}
}
