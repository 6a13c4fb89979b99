package operator

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/sys/proxy"
	"quorate.dev/quorate/internal/sys/store"
)

// installer is an operator on a node whose manifests are in a directory of the test's.
type installer struct {
	*operator

	t    *testing.T
	node *corev1.Node
}

func newInstaller(t *testing.T) installer {
	t.Helper()
	for _, name := range proxy.Names {
		t.Setenv(name, "")
	}
	i := installer{
		&operator{Config: Config{Dir: store.Dir(t.TempDir()), Kubeadm: kubeadm.Dir(t.TempDir()), Node: "n1"}, image: "quorate:1"}, t,
		&corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}}},
	}
	i.apiServer("apiserver:1")
	return i
}

func (i installer) check(err error) {
	i.t.Helper()
	if err != nil {
		i.t.Fatal(err)
	}
}

func (i installer) apiServer(image string, env ...corev1.EnvVar) {
	i.t.Helper()
	_, err := kubeadm.WritePod(i.Kubeadm.Manifest(kubeadm.APIServer), &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: image, Env: env}}}})
	i.check(err)
}

// install returns the agent's manifest after one pass.
func (i installer) install() *corev1.Pod {
	i.t.Helper()
	_, err := i.installAgent(i.node, nil, nil, agentAnswers)
	i.check(err)
	pod, err := kubeadm.ReadPod(i.Kubeadm.Manifest(kubeadm.Agent))
	i.check(err)
	return pod
}

func (i installer) same(want, got string) {
	i.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		i.t.Error(diff)
	}
}

func TestTheAgentGetsTheProxy(t *testing.T) {
	i := newInstaller(t)
	env := func() (text string) {
		for _, v := range i.install().Spec.Containers[0].Env {
			text += v.Name + "=" + v.Value + " "
		}
		return text
	}
	i.apiServer("apiserver:1", corev1.EnvVar{Name: "https_proxy", Value: "http://kubeadm.test"}, corev1.EnvVar{Name: "GOGC", Value: "50"})
	i.same("https_proxy=http://kubeadm.test ", env())

	const secret = "http://me:hush@proxy.test"
	t.Setenv("HTTPS_PROXY", secret)
	t.Setenv("NO_PROXY", "$(NODE)")
	i.same("NO_PROXY=$$(NODE) ", env())
	i.same(i.install().String(), i.install().String())

	t.Setenv("HTTPS_PROXY", "")
	i.check(proxy.Load(i.Dir))
	i.same(secret, os.Getenv("HTTPS_PROXY"))

	// The file's clock is coarser than this test is long.
	i.check(os.Chtimes(proxy.File(i.Dir), time.Time{}, time.Now().Add(-time.Minute)))
	before := i.install()
	t.Setenv("HTTPS_PROXY", "http://me:other@proxy.test")
	if i.install().String() == before.String() {
		t.Error("a new password does not restart the agent")
	}
	t.Setenv("HTTPS_PROXY", "")
	if i.install(); store.Exists(store.OS, proxy.File(i.Dir)) {
		t.Error("the password outlives its variable")
	}
}

func TestTheAgentNeedsNoPullSecret(t *testing.T) {
	i := newInstaller(t)
	runs := func() string {
		c := i.install().Spec.Containers[0]
		return c.Image + " " + c.Command[0]
	}
	i.same("quorate:1 quorate", runs())
	i.pullSecrets = []corev1.LocalObjectReference{{Name: "registry"}}
	program := i.Dir.Path("bin", "quorate")
	i.same("apiserver:1 "+program, runs())
	i.apiServer("apiserver:2")
	i.same("apiserver:1 "+program, runs())
	i.image = "quorate:2"
	i.same("apiserver:2 "+program, runs())
}

func TestOnlyANewArbiterGetsAnAgentWithoutAControlPlane(t *testing.T) {
	i := newInstaller(t)
	installed := func() string {
		_, err := i.installAgent(i.node, nil, nil, agentAnswers)
		i.check(err)
		return fmt.Sprint(store.Exists(store.OS, i.Kubeadm.Manifest(kubeadm.Agent)))
	}
	i.check(os.Remove(i.Kubeadm.Manifest(kubeadm.APIServer)))
	i.same("false", installed())
	i.node.Labels = map[string]string{"node-role.kubernetes.io/arbiter": ""}
	i.same("true", installed())
	i.image = "quorate:2"
	i.same("quorate:2", quorateImage(i.install()))
	// As `kubeadm reset` does.
	i.check(os.Remove(i.Kubeadm.Manifest(kubeadm.Agent)))
	i.same("false", installed())
}

func TestTheAgentsHostPaths(t *testing.T) {
	var got []string
	for _, v := range agentPodOf(t, kubeadmHost(t)).Spec.Volumes {
		got = append(got, v.HostPath.Path)
	}
	if diff := cmp.Diff([]string{"/var/lib/quorate", "/etc/kubernetes", "/var/lib/etcd"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestOtherAgentsAreSoughtOnEtcdsNetworkToo(t *testing.T) {
	h := kubeadmHost(t)
	kubeadm.SetFlag(h.etcd, "initial-cluster", "n1=https://10.77.0.11:2380,n2=https://10.77.0.12:2380,n3=https://[fd77::13]:2380")
	got := fmt.Sprint(h.others([]string{"10.88.0.1", "10.88.0.2", "10.77.0.12", "not an address"}))
	if want := "[10.77.0.12:2379 10.88.0.2:2379 [fd77::13]:2379]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
