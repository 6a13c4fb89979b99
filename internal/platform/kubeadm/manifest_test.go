package kubeadm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestTheCacheHidesNoEditOfAManifest(t *testing.T) {
	path := filepath.Join(t.TempDir(), "agent.yaml")
	writes := func(image string, want bool) {
		t.Helper()
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: image}}}}
		if changed, err := WritePod(path, pod); changed != want || err != nil {
			t.Fatalf("writing %s gave %v, %v", image, changed, err)
		}
	}
	reads := func(image string) {
		t.Helper()
		pod, err := ReadPod(path)
		if err != nil || pod.Spec.Containers[0].Image != image {
			t.Fatalf("read %v, %v, want %s", pod, err, image)
		}
		pod.Spec.Containers[0].Image = "the caller's own"
	}
	for _, want := range []bool{true, false, false} {
		writes("first", want)
		reads("first")
	}
	text, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(path, []byte(strings.Replace(string(text), "image: first", "image: other", 1)), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	reads("other")
	writes("first", true)
	writes("second", true)
	reads("second")
}
