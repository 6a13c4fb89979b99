package controlplane

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/sys/store"
)

func TestDeletesOnlyProvenCopiesOfArchives(t *testing.T) {
	t.Parallel()
	const archive, db = "archive/000001-20260102T030405Z-left", "member/snap/db"
	write := func(path, text string) error {
		return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600))
	}
	for name, c := range map[string]struct {
		change func(copied, original string) error
		stays  bool
	}{
		"whole":         {func(string, string) error { return nil }, false},
		"cut short":     {func(copied, _ string) error { return os.Truncate(filepath.Join(copied, db), 3) }, false},
		"other bytes":   {func(copied, _ string) error { return write(filepath.Join(copied, db), "old date") }, true},
		"longer":        {func(copied, _ string) error { return write(filepath.Join(copied, db), "old data, and more") }, true},
		"one more file": {func(copied, _ string) error { return write(filepath.Join(copied, "notes"), "") }, true},
		"no original":   {func(_, original string) error { return os.RemoveAll(original) }, true},
		"linked back to": {func(copied, original string) error {
			return errors.Join(os.RemoveAll(original), os.Symlink(copied, original))
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			root := t.TempDir()
			tended := copies{kube: kubeadm.Dir(root), dataDir: filepath.Join(root, "etcd"), judged: map[string]bool{}}
			backup := filepath.Join(root, "tmp/kubeadm-backup-etcd-2026-01-02-03-04-05/etcd")
			if err := errors.Join(
				write(filepath.Join(tended.dataDir, db), "data"), write(filepath.Join(tended.dataDir, archive, db), "old data"),
				os.CopyFS(backup, os.DirFS(tended.dataDir)), c.change(filepath.Join(backup, archive), filepath.Join(tended.dataDir, archive)),
			); err != nil {
				t.Fatal(err)
			}
			tended.trim(tended.archives())
			if stays := store.Exists(store.OS, filepath.Join(backup, archive, db)); stays != c.stays {
				t.Errorf("the copy stays: %v", stays)
			}
			if !store.Exists(store.OS, filepath.Join(backup, db)) {
				t.Error("kubeadm's copy of the member is gone")
			}
			if again := tended.archives(); len(again) > 0 {
				t.Errorf("%v would be read again", again)
			}
		})
	}
}
