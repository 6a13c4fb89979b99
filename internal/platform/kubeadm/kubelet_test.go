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

// waitingWrite returns the outcome of a manifest's replacement that is waiting for the kubelet.
func waitingWrite(t *testing.T, path string) <-chan error {
	t.Helper()
	write := func(image string) error {
		_, err := WritePod(path, &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: image}}}})
		return err
	}
	if err := write("first"); err != nil || !KubeletIsStarting() {
		t.Fatalf("a new manifest waited for the kubelet, or gave %v", err)
	}
	replaced := make(chan error)
	go func() { replaced <- write("second") }()
	// The write has read the file once it has cached what it is to write.
	for end := time.Now().Add(kubeletStart / 2); !cached(path, "second"); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("the write has not begun")
		}
	}
	select {
	case err := <-replaced:
		t.Fatalf("the manifest was replaced at once: %v", err)
	case <-time.After(200 * time.Millisecond):
	}
	return replaced
}

func cached(path, image string) bool {
	written.mu.Lock()
	defer written.mu.Unlock()
	return written.known[path].pod.Spec.Containers[0].Image == image
}

func TestNoManifestIsReplacedWhileTheKubeletStarts(t *testing.T) {
	kubelet := restartKubelet(t)
	replaced := waitingWrite(t, filepath.Join(t.TempDir(), "etcd.yaml"))
	if err := errors.Join(kubelet.Process.Kill(), <-replaced); err != nil {
		t.Fatal(err)
	}
}

func TestAManifestThatIsWrittenDuringTheWaitStays(t *testing.T) {
	kubelet, path := restartKubelet(t), filepath.Join(t.TempDir(), "etcd.yaml")
	replaced := waitingWrite(t, path)
	if err := errors.Join(os.WriteFile(path, []byte("theirs"), 0o600), kubelet.Process.Kill()); err != nil {
		t.Fatal(err)
	}
	err := <-replaced
	if now, _ := os.ReadFile(path); err == nil || string(now) != "theirs" {
		t.Errorf("the write gave %v, and left %q", err, now)
	}
}

func TestAKubeletThatIsOlderThanThisProcessHasStarted(t *testing.T) {
	parent, _, err := foreign.Process{PID: os.Getpid()}.Parent()
	if err != nil || starting(parent) {
		t.Errorf("the test's parent is taken to be starting, or is not found: %v", err)
	}
}
