package staticpod

import (
	"os"
	"path/filepath"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/platform/kubeadm"
)

// SameCertificate reports whether two paths of the form DIR/etcd/NAME differ at most
// by a link to DIR, as kubespray's ssl and pki do. A link further down will not do:
// a renewal would replace it, or miss the API server's certificate in DIR.
func SameCertificate(a, b string) bool {
	top := func(path string) string { return filepath.Dir(filepath.Dir(path)) }
	if filepath.Base(a) != filepath.Base(b) || filepath.Base(filepath.Dir(a)) != filepath.Base(filepath.Dir(b)) {
		return false
	}
	one, _ := os.Stat(top(a)) // SameFile is false without it.
	other, _ := os.Stat(top(b))
	return a == b || os.SameFile(one, other)
}

// AsMounted returns etcd's certificates by the paths that the pod had for them before quorate.
func (r *Runner) AsMounted(files cluster.TLSFiles) cluster.TLSFiles {
	pod, _ := r.read() // Unwrap reports one that cannot be read.
	if pod == nil {
		return files
	}
	dir, _ := kubeadm.Volume(pod, certsVolume)
	for _, path := range []*string{&files.CA, &files.Server.Cert, &files.Server.Key, &files.Peer.Cert, &files.Peer.Key} {
		if theirs := filepath.Join(dir, filepath.Base(*path)); dir != "" && SameCertificate(theirs, *path) {
			*path = theirs
		}
	}
	return files
}
