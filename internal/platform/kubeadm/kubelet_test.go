package kubeadm

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/internal/sys/foreign"
)

// restartKubelet starts a process that passes for the kubelet, in this test alone.
func restartKubelet(t *testing.T) *exec.Cmd {
	t.Helper()
	kubeletName = "test-kubelet"
	kubeletSeen.Store(nil)
	t.Cleanup(func() { kubeletName = "kubelet" })
	sleep, err := exec.LookPath("sleep")
	path := filepath.Join(t.TempDir(), kubeletName)
	if err := errors.Join(err, os.Symlink(sleep, path)); err != nil {
		t.Fatal(err)
	}
	// Start times are kept in ticks, and the first tries may fall in the test's own.
	for range 100 {
		cmd := exec.CommandContext(t.Context(), path, "60")
		cmd.Args[0] = "sleep"
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		if KubeletIsStarting() {
			t.Cleanup(func() { _ = cmd.Wait() })
			return cmd
		}
		_, _ = cmd.Process.Kill(), cmd.Wait()
	}
	t.Fatal("a new kubelet is not seen to be starting")
	return nil
}

func TestNoManifestIsReplacedWhileTheKubeletStarts(t *testing.T) {
	kubelet, path := restartKubelet(t), filepath.Join(t.TempDir(), "etcd.yaml")
	write := func(image string) error {
		_, err := WritePod(path, &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: image}}}})
		return err
	}
	if err := write("first"); err != nil || !KubeletIsStarting() {
		t.Fatalf("a new manifest waited for the kubelet, or gave %v", err)
	}
	replaced := make(chan error)
	go func() { replaced <- write("second") }()
	select {
	case err := <-replaced:
		t.Fatalf("the manifest was replaced at once: %v", err)
	case <-time.After(200 * time.Millisecond):
	}
	if err := errors.Join(kubelet.Process.Kill(), <-replaced); err != nil {
		t.Fatal(err)
	}
}

func TestAKubeletThatIsOlderThanThisProcessHasStarted(t *testing.T) {
	parent, _, err := foreign.Process{PID: os.Getpid()}.Parent()
	if err != nil || starting(parent) {
		t.Errorf("the test's parent is taken to be starting, or is not found: %v", err)
	}
}
