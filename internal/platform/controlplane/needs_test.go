package controlplane

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/test/support/harness"
)

func TestNeedsFollowTheKeysAndNoOtherFile(t *testing.T) {
	n, own := &care{kube: kubeadm.Dir(t.TempDir())}, t.TempDir()
	if needs := n.Needs(); len(needs.Paths) > 0 {
		t.Errorf("a node with no API server needs %v", needs.Paths)
	}
	pod, err := kubeadm.ReadPod("../kubeadm/testdata/kube-apiserver.yaml")
	harness.Check(t, err)
	kubeadm.Mount(&pod.Spec, "own", own, false)
	for _, flag := range []string{kubeadm.EncryptionFlag, "audit-policy-file", "audit-log-path"} {
		kubeadm.SetFlag(pod, flag, filepath.Join(own, flag))
		harness.Check(t, os.WriteFile(filepath.Join(own, flag), nil, 0o600))
	}
	_, err = kubeadm.WritePod(n.kube.Manifest(kubeadm.APIServer), pod)
	harness.Check(t, err)

	before := n.Needs()
	want := []string{own + "/audit-policy-file", own + "/" + kubeadm.EncryptionFlag, n.kube.Manifest(kubeadm.APIServer)}
	if !slices.Contains(before.Paths[:8], "/etc/kubernetes/pki/sa.key") || !slices.Equal(before.Paths[8:], want) {
		t.Errorf("it needs %v, want eight keys and %v", before.Paths, want)
	}
	for i, changes := range []bool{false, true} {
		harness.Check(t, os.WriteFile(want[i], []byte("edited"), 0o600))
		if got := n.Needs().State != before.State; got != changes {
			t.Errorf("an edit of %s changes the state: %v", want[i], got)
		}
	}
}
