//go:build cluster

package lab

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/test/support/harness"
	"quorate.dev/quorate/tools/ociimage"
)

// serve answers HTTP on the hub until the test ends, and returns its HOST:PORT.
func (l lab) serve(handler http.HandlerFunc) string {
	l.Helper()
	server := &httptest.Server{Config: &http.Server{Handler: handler, ReadHeaderTimeout: patience}}
	harness.Check(l, l.inHub(func() (err error) {
		server.Listener, err = new(net.ListenConfig).Listen(l.Context(), "tcp", "10.77.0.1:0")
		return err
	}))
	server.Start()
	l.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// createSecret makes one in quorate's namespace, before quorate is installed.
func (l lab) createSecret(args ...string) {
	l.Helper()
	l.must(l.apply("{apiVersion: v1, kind: Namespace, metadata: {name: " + manifests.Namespace + "}}"))
	l.must(l.kubectl(append([]string{"-n", manifests.Namespace, "create", "secret"}, args...)...))
}

// privateImage puts quorate's image in a registry that wants the password in a new Secret.
func (l lab) privateImage(secret string) string {
	l.Helper()
	const tag = "private"
	dir, password := l.TempDir(), rand.Text()
	archive := filepath.Join(dir, "image.tar")
	harness.Check(l, ociimage.WriteArchive(archive, l.image(), ociimage.Binary{Arch: runtime.GOARCH, Path: harness.Binary(l)}))
	l.must(l.run("", "tar", "-C", dir, "-xf", archive))
	var index struct{ Manifests []struct{ Digest string } }
	harness.Check(l, json.Unmarshal([]byte(l.must(l.run("", "cat", filepath.Join(dir, "index.json")))), &index))
	host := l.serve(func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		digest := path.Base(r.URL.Path)
		if digest == tag {
			digest = index.Manifests[0].Digest
		}
		file := filepath.Join(dir, "blobs", "sha256", strings.TrimPrefix(digest, "sha256:"))
		var manifest struct{ MediaType string }
		if data, err := os.ReadFile(file); err == nil && json.Unmarshal(data, &manifest) == nil {
			w.Header().Set("Content-Type", cmp.Or(manifest.MediaType, "application/json"))
		}
		http.ServeFile(w, r, file)
	})
	for _, n := range l.nodes() {
		file := "/etc/containerd/certs.d/" + host + "/hosts.toml"
		harness.Check(l, os.MkdirAll(filepath.Dir(l.path(n, file)), 0o755))
		l.write(n, file, `server = "http://`+host+`"`+"\n"+`[host."http://`+host+`"]`+"\n")
	}
	l.createSecret("docker-registry", secret, "--docker-server="+host, "--docker-username=lab", "--docker-password="+password)
	return host + "/quorate:" + tag
}

// withheld ends the test unless n1's kubelet, which has the image, keeps it from a
// pod with no pull Secret, as a static pod is.
func (l lab) withheld(image string) {
	l.Helper()
	l.contains(l.must(l.on(n1, "ctr", "images", "list", "-q")), image)
	l.must(l.kubectl("run", "stranger", "--image="+image, "--image-pull-policy=IfNotPresent", `--overrides={"spec":{"nodeName":"n1"}}`, "--", "guard"))
	l.must(l.kubectl("wait", "pod/stranger", "--timeout="+patience.String(), "--for=jsonpath={.status.containerStatuses[0].state.waiting.reason}=ImagePullBackOff"))
	l.must(l.kubectl("delete", "pod", "stranger", "--wait=false"))
}
