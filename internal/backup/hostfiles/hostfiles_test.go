package hostfiles

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"quorate.dev/quorate/test/support/harness"
)

func archive(tb testing.TB, headers ...tar.Header) []byte {
	tb.Helper()
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, h := range headers {
		h.Mode = 0o600
		harness.Check(tb, w.WriteHeader(&h))
		_, err := w.Write(make([]byte, h.Size))
		harness.Check(tb, err)
	}
	harness.Check(tb, w.Close())
	return b.Bytes()
}

func TestRoundTripKeepsWhatItReplaces(t *testing.T) {
	host, out := t.TempDir(), t.TempDir()
	harness.Check(t, os.WriteFile(filepath.Join(host, "ca.key"), []byte("new"), 0o640))
	harness.Check(t, os.Symlink("ca.key", filepath.Join(host, "link")))
	harness.Check(t, os.MkdirAll(filepath.Join(out, host), 0o700))
	harness.Check(t, os.WriteFile(filepath.Join(out, host, "ca.key"), []byte("old"), 0o600))

	var b bytes.Buffer
	packed, err := Pack(&b, []string{host, filepath.Join(host, "ca.key")})
	harness.Check(t, err)
	if got, err := Unpack(&b, packed.Bytes, out); err != nil || got != packed.Contents || got != (Contents{2, 6}) {
		t.Fatalf("packed %+v, unpacked %+v, %v", packed, got, err)
	}
	for name, want := range map[string]string{"ca.key": "new", "link": "new", ".ca.key.before-restore-1": "old"} {
		if got, err := os.ReadFile(filepath.Join(out, host, name)); string(got) != want {
			t.Errorf("%s holds %q, %v; want %q", name, got, err, want)
		}
	}
	if info, err := os.Stat(filepath.Join(out, host, "ca.key")); err != nil || info.Mode() != 0o640 {
		t.Errorf("the mode was lost: %v, %v", info, err)
	}
}

func TestWhatCannotBePackedIsNamed(t *testing.T) {
	host := t.TempDir()
	put := func(name string, size int64) {
		t.Helper()
		harness.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(host, name)), 0o700))
		harness.Check(t, os.WriteFile(filepath.Join(host, name), nil, 0o600))
		harness.Check(t, os.Truncate(filepath.Join(host, name), size))
	}
	put("audit.log", MaxSize+1)
	put("ssl/ca.key", 3)
	put("tmp/kubeadm-backup-etcd-2026-01-02-15-04-05/etcd/member/snap/db", 100)
	put("tmp/kubeadm-backup-manifests-2026-01-02-15-04-05/etcd.yaml", 5)
	// kubespray's link, and one that an archive cannot hold.
	harness.Check(t, os.Symlink(filepath.Join(host, "ssl"), filepath.Join(host, "pki")))
	harness.Check(t, os.Symlink(t.TempDir(), filepath.Join(host, "away")))

	var b bytes.Buffer
	packed, err := Pack(&b, []string{filepath.Join(host, "missing"), host})
	harness.Check(t, err)
	want := []string{host + "/missing (no such file or directory)", host + "/audit.log (" + errFull.Error() + ")"}
	if !slices.Equal(packed.LeftOut, want) || packed.Contents != (Contents{2, 8}) {
		t.Errorf("packed %+v and left out %q, want 2 files and %q", packed.Contents, packed.LeftOut, want)
	}
	tree, err := ReadTree(bytes.NewReader(b.Bytes()), packed.Bytes)
	harness.Check(t, err)
	if key, held := tree.File(host + "/pki/ca.key"); !held || len(key.Data) != 3 || key.Mode != 0o600 {
		t.Errorf("through the link the archive has %+v, %v", key, held)
	}
	out := t.TempDir()
	_, err = Unpack(&b, packed.Bytes, out)
	harness.Check(t, err)
	if target, err := os.Readlink(filepath.Join(out, host, "pki")); target != "ssl" {
		t.Errorf("the link leads to %q, %v", target, err)
	}
}

func TestCheckRefuses(t *testing.T) {
	for _, c := range []struct {
		want    string
		headers []tar.Header
	}{
		{"outside its folder", []tar.Header{{Name: "../x"}}},
		{"outside its folder", []tar.Header{{Name: "a/../../x"}}},
		{"outside its folder", []tar.Header{{Name: "/x"}}},
		{"outside its folder", []tar.Header{{Name: "a", Typeflag: tar.TypeSymlink, Linkname: ".."}}},
		{"not a file", []tar.Header{{Name: "a", Typeflag: tar.TypeLink, Linkname: "b"}}},
		{"not a file", []tar.Header{{Name: "a", Typeflag: tar.TypeFifo}}},
		{"beyond the stated size", []tar.Header{{Name: "a", Size: 60}, {Name: "b", Size: 60}}},
	} {
		if _, err := Check(bytes.NewReader(archive(t, c.headers...)), 100); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v gave %v, want %q", c.headers, err, c.want)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(archive(f, tar.Header{Name: "a/b", Size: 5}, tar.Header{Name: "c", Typeflag: tar.TypeSymlink, Linkname: "a"}, tar.Header{Name: "c/d"}))
	f.Add(archive(f, tar.Header{Name: "../x", Size: 5}))
	f.Add(archive(f, tar.Header{Name: "x", Size: 500}))
	f.Fuzz(func(t *testing.T, data []byte) {
		parent := t.TempDir()
		_, _ = Unpack(bytes.NewReader(data), 100, filepath.Join(parent, "in"))
		var size int64
		_ = filepath.Walk(parent, func(_ string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().IsRegular() {
				size += info.Size()
			}
			return nil
		})
		if entries, _ := os.ReadDir(parent); len(entries) != 1 || size > 100 {
			t.Errorf("unpacked %d bytes, and left %v", size, entries)
		}
	})
}
