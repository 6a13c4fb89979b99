package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/sys/store"
	"quorate.dev/quorate/test/support/harness"
)

func TestWhatKubeadmUpgradeCopies(t *testing.T) {
	n, kib := blankNode(t), strings.Repeat("x", 1024)
	db := filepath.Join(n.DataDir, "member/snap/db")
	write(t, db, kib)
	if findings := n.upgrade(); findings != nil {
		t.Errorf("a plain host has %+v", findings)
	}
	write(t, n.Kubeadm.Manifest(kubeadm.Etcd), "")
	expect(t, n.upgrade(), "upgrade", OK, "would copy 1.0 KiB")

	write(t, filepath.Join(n.DataDir, "archive/000001-20260101T000000Z-rebuilt/member/snap/db"), kib+kib)
	write(t, filepath.Join(string(n.Kubeadm), "tmp/kubeadm-backup-etcd-2026-01-01-00-00-00/etcd/member/snap/db"), kib)
	expect(t, n.upgrade(), "upgrade", Warning, "would copy 3.0 KiB", "2.0 KiB is archived", filepath.Join(n.DataDir, "archive"))
	expect(t, n.upgrade(), "upgrade", Warning, "has left 1.0 KiB", "delete them")

	free, err := store.OS.FreeBytes(string(n.Kubeadm))
	harness.Check(t, err)
	harness.Check(t, os.Truncate(db, 2*free))
	expect(t, n.upgrade(), "upgrade", Warning, "free some space")
}
