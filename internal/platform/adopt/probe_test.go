package adopt

import (
	"fmt"
	"strings"
	"testing"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/platform/staticpod"
	"quorate.dev/quorate/internal/sys/foreign"
	"quorate.dev/quorate/internal/sys/store"
)

func TestTheKubeletMustBeAbleToProbeEtcd(t *testing.T) {
	for urls, fit := range map[string]bool{
		"":                      true,
		"http://127.0.0.1:2381": true,
		"http://0.0.0.0:2381":   true,
		"https://10.0.0.1:2381 http://127.0.0.1:2381": true,
		"https://127.0.0.1:2381":                      false,
		"http://10.0.0.1:2381":                        false,
	} {
		if err := checkProbeURL(strings.Fields(urls), cluster.Address{Host: "10.0.0.1", Port: 2379}); (err == nil) != fit {
			t.Errorf("%q: %v", urls, err)
		}
	}
	for url, fit := range map[string]bool{"http://[::1]:2381": true, "http://[::]:2381": true, "http://127.0.0.1:2381": false, "http://localhost:2381": false} {
		if err := checkProbeURL([]string{url}, cluster.Address{Host: "fd00::1", Port: 2379}); (err == nil) != fit {
			t.Errorf("%q on IPv6: %v", url, err)
		}
	}
}

func TestARootlessEtcdIsNeitherAdoptedNorImported(t *testing.T) {
	pod, err := kubeadm.ReadPod("../kubeadm/testdata/etcd.yaml")
	if err != nil {
		t.Fatal(err)
	}
	s := manifestSource{Host: new(Host), Pod: staticpod.New(store.Dir(t.TempDir()), kubeadm.Dir(t.TempDir()))}
	pod.Spec.SecurityContext.RunAsUser = new(int64(997))
	if _, err := kubeadm.WritePod(s.Pod.Manifest(), pod); err != nil {
		t.Fatal(err)
	}
	_, adopted := s.inspect(t.Context(), &Member{command: foreign.Command{Args: pod.Spec.Containers[0].Command}}, nil)
	_, imported := s.changes(t.Context(), pod, v1alpha1.EtcdConfig{}, new(cluster.Revision))
	for _, said := range []string{fmt.Sprint(adopted), fmt.Sprint(imported)} {
		if !strings.Contains(said, "RootlessControlPlane") {
			t.Errorf("the refusal is %q", said)
		}
	}
}
