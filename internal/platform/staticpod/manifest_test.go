package staticpod

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/internal/platform/kubeadm"
)

func TestOnIPv6TheKeeperIsProbedWhereOlderOnesListen(t *testing.T) {
	r, orders, _ := node(t)
	orders.Address.Host = "fd00::1"
	probed := func() string { return manifest(t, r).Spec.Containers[0].LivenessProbe.HTTPGet.Host }
	check(t, r.Wrap(orders))
	keeper := probed()
	check(t, r.Unwrap(orders, nil))
	if keeper != "127.0.0.1" || probed() != "::1" {
		t.Errorf("the keeper is probed at %s, and etcd at %s", keeper, probed())
	}
}

func TestTheWrappedPodMayUseTheHostsFiles(t *testing.T) {
	for _, users := range []*corev1.SELinuxOptions{nil, {Type: "etcd_t"}, {Type: kubeadm.HostSELinuxType}} {
		r, orders, _ := node(t)
		pod := manifest(t, r)
		pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{SELinuxOptions: users, ReadOnlyRootFilesystem: new(true)}
		check(t, r.write(pod))
		options := func() *corev1.SELinuxOptions { return manifest(t, r).Spec.Containers[0].SecurityContext.SELinuxOptions }
		want := users
		if want == nil {
			want = &corev1.SELinuxOptions{Type: kubeadm.HostSELinuxType}
		}
		check(t, r.Wrap(orders))
		wrapped := options()
		check(t, r.Unwrap(orders, nil))
		if diff := cmp.Diff(want, wrapped) + cmp.Diff(users, options()); diff != "" {
			t.Errorf("with %v: %s", users, diff)
		}
	}
}

func TestCertificatesBehindALink(t *testing.T) {
	r, orders, _ := node(t)
	in := func(path string) string { return filepath.Join(string(r.Kubeadm), path) }
	check(t, os.MkdirAll(in("ssl/etcd"), 0o700))
	check(t, os.MkdirAll(in("half"), 0o700))
	check(t, os.Symlink(in("ssl"), in("pki")))
	check(t, os.Symlink(in("ssl/etcd"), in("half/etcd")))
	orders.TLS = r.Layout().TLSFiles
	for path, same := range map[string]bool{
		"pki/etcd/ca.crt": true, "ssl/etcd/ca.crt": true,
		"half/etcd/ca.crt": false, "ssl/etcd/peer.crt": false, "ssl/other/ca.crt": false, "missing/etcd/ca.crt": false,
	} {
		if SameCertificate(in(path), orders.TLS.CA) != same {
			t.Errorf("%s is the CA: %t", path, !same)
		}
	}

	before := manifest(t, r)
	unmount(before, certsVolume)
	kubeadm.Mount(&before.Spec, certsVolume, in("ssl/etcd"), false)
	check(t, r.write(before))
	check(t, r.Wrap(orders))
	if _, seen := kubeadm.HostPath(manifest(t, r), orders.TLS.CA); !seen {
		t.Error("the keeper does not see its certificates")
	}
	if orders.TLS = r.AsMounted(orders.TLS); orders.TLS.Peer.Key != in("ssl/etcd/peer.key") {
		t.Errorf("a released etcd reads %+v", orders.TLS)
	}
	check(t, r.Unwrap(orders, nil))
	if diff := cmp.Diff(before.Spec.Volumes, manifest(t, r).Spec.Volumes); diff != "" {
		t.Error(diff)
	}
}
