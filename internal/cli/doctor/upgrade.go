package doctor

import (
	"path/filepath"

	"github.com/dustin/go-humanize"

	"quorate.dev/quorate/internal/etcd/datadir"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/sys/store"
)

// upgrade looks at the copy of the whole data directory that each `kubeadm upgrade`
// makes, and never deletes.
func (n Node) upgrade() []Finding {
	const c check = "upgrade"
	free, err := store.OS.FreeBytes(string(n.Kubeadm))
	if err != nil || !store.Exists(store.OS, n.Kubeadm.Manifest(kubeadm.Etcd)) {
		return nil
	}
	size := func(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
	total := func(paths []string) (bytes int64) {
		for _, path := range paths {
			bytes += store.Size(store.OS, path)
		}
		return bytes
	}
	pattern, copies := n.Kubeadm.EtcdCopiesPattern(), n.Kubeadm.EtcdCopies()
	to := filepath.Dir(pattern)
	archives, _ := datadir.OS.Archives(n.DataDir) // The check of the data reports that.
	whole := store.Size(store.OS, n.DataDir)

	var findings []Finding
	if whole > free {
		findings = append(findings, c.warnf("free some space there before upgrading Kubernetes",
			"`kubeadm upgrade` would copy %s to %s, where %s is free", size(whole), to, size(free))...)
	}
	if len(archives) > 0 {
		findings = append(findings, c.warnf("before upgrading Kubernetes, move those that you still need out of the data directory, and delete the rest",
			"`kubeadm upgrade` would copy %s to %s, of which %s is archived data in %s", size(whole), to, size(total(archives)), filepath.Dir(archives[0]))...)
	}
	if len(copies) > 0 {
		findings = append(findings, c.warnf("delete them once the upgrade has succeeded",
			"`kubeadm upgrade` has left %s of etcd's data in %s", size(total(copies)), pattern)...)
	}
	return c.orOKf(findings, "`kubeadm upgrade` would copy %s to %s, where %s is free", size(whole), to, size(free))
}
