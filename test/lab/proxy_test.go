//go:build cluster

package lab

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"

	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/sys/proxy"
	"quorate.dev/quorate/internal/sys/store"
	"quorate.dev/quorate/test/support/s3"
)

// proxySecret holds the proxy's variables. None of them is NO_PROXY.
const proxySecret = "proxy"

// s3Proxy is the nodes' only way to an S3 server. It leads nowhere else.
type s3Proxy struct {
	// backup is a spec.backup for that server.
	backup   string
	password string

	mu     sync.Mutex
	strays []string
}

func (l lab) startProxy() *s3Proxy {
	l.Helper()
	server := s3.Start(l)
	p := &s3Proxy{
		backup:   fmt.Sprintf("{destination: 's3://%s/lab', s3: {endpoint: 'https://%s', region: %s, pathStyle: true, secretName: s3}}", s3.Bucket, s3.Name, s3.Region),
		password: rand.Text(),
	}
	login := "lab:" + p.password
	host := l.serve(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != s3.Name+":443" || r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(login)) {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.strays = append(p.strays, r.Method+" "+r.Host+" from "+r.RemoteAddr)
			w.WriteHeader(http.StatusForbidden)
			return
		}
		tunnel(w, r, strings.TrimPrefix(server.Endpoint, "https://"))
	})
	url := "http://" + login + "@" + host
	l.createSecret("generic", proxySecret, "--from-literal=HTTPS_PROXY="+url, "--from-literal=HTTP_PROXY="+url)
	l.createSecret("generic", "s3", "--from-literal=AWS_ACCESS_KEY_ID="+server.ID, "--from-literal=AWS_SECRET_ACCESS_KEY="+server.Secret, "--from-file=ca.crt="+server.CAFile)
	return p
}

func tunnel(w http.ResponseWriter, r *http.Request, to string) {
	far, err := new(net.Dialer).DialContext(r.Context(), "tcp", to)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer far.Close()
	near, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	// Either end's failure shows at the other as a closed connection.
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		defer near.Close()
		_, _ = io.Copy(near, far)
	}()
	_, _ = io.Copy(far, near)
}

// carriesOnlyBackups takes a backup, and ends the test if anything else has asked
// the proxy, or its password shows anywhere.
func (p *s3Proxy) carriesOnlyBackups(l lab) {
	l.Helper()
	l.contains(l.must(l.quorate(n1, "backup", "create")), "s3://")
	p.mu.Lock()
	defer p.mu.Unlock()
	l.same("the proxy's other requests", []string(nil), p.strays)

	shown := map[string]string{"the API": l.must(l.kubectl("get", "pods,events,etcd", "-A", "-o", "yaml"))}
	l.must(l.quorate(n1, "bundle", "--out", "/root/bundle.tar.gz"))
	shown["the bundle"] = l.must(l.run("", "tar", "-xzOf", l.path(n1, "/root/bundle.tar.gz")))
	for _, n := range l.nodes() {
		shown["the logs on "+string(n)] = l.must(l.on(n, "sh", "-c", "cat /var/log/kubelet.log /var/log/pods/*quorate*/*/*.log /var/lib/quorate/log/*"))
	}
	for where, text := range shown {
		if strings.Contains(text, p.password) {
			l.Errorf("the proxy's password is in %s", where)
		}
	}
}

// isForgotten waits until no node holds the password.
func (p *s3Proxy) isForgotten(l lab) {
	l.Helper()
	for _, n := range l.nodes() {
		l.await("the proxy's password has left "+string(n), func() error {
			if file := l.path(n, proxy.File(manifests.StateDir)); store.Exists(store.OS, file) {
				return fmt.Errorf("%s is there", file)
			}
			return nil
		})
	}
}
