package e2e_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/client-go/rest"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/kube/gateway"
	"quorate.dev/quorate/internal/remote"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/test/support/gobuild"
	"quorate.dev/quorate/test/support/harness"
)

// workstation runs the real plugin against a real gateway. The API server between
// them is a stand-in that grants everything and loses every third reply; the lab has a real one.
type workstation struct {
	*harness.Cluster

	program, server string
}

func newWorkstation(t *testing.T, c *harness.Cluster, beside *harness.Node) workstation {
	t.Helper()
	program, err := gobuild.Program{Package: "./cmd/kubectl-quorate", Output: "kubectl-quorate"}.Build()
	harness.Check(t, err)
	port, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	harness.Check(t, err)
	api := httptest.NewServer(standInAPI(port.Addr(), c.Status().Status))
	t.Cleanup(api.Close)
	tokens, err := gateway.NewTokens(&rest.Config{Host: api.URL, ContentConfig: rest.ContentConfig{ContentType: "application/json"}})
	harness.Check(t, err)
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- gateway.Gateway{Agent: rpc.Dial(beside.Dir), Tokens: tokens}.Serve(ctx, port) }()
	t.Cleanup(func() {
		stop()
		harness.Check(t, <-served)
	})
	return workstation{c, program, api.URL}
}

func standInAPI(gateway net.Addr, status v1alpha1.Status) http.Handler {
	const namespace = "/api/v1/namespaces/" + remote.Namespace
	claims := "." + base64.RawURLEncoding.EncodeToString([]byte(`{"iat":1,"exp":601}`)) + "."
	routes := http.NewServeMux()
	serve := func(pattern string, reply func(*http.Request) any) {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(reply(r))
		})
	}
	serve("/apis/quorate.dev/v1alpha1/etcds/cluster", func(*http.Request) any { return v1alpha1.Etcd{Status: status} })
	serve("/apis/authentication.k8s.io/v1/selfsubjectreviews", func(*http.Request) any {
		return authenticationv1.SelfSubjectReview{Status: authenticationv1.SelfSubjectReviewStatus{UserInfo: authenticationv1.UserInfo{Username: "alice"}}}
	})
	serve(namespace+"/serviceaccounts/{name}/token", func(r *http.Request) any {
		return authenticationv1.TokenRequest{Status: authenticationv1.TokenRequestStatus{Token: r.PathValue("name") + claims}}
	})
	serve("/apis/authentication.k8s.io/v1/tokenreviews", func(r *http.Request) any {
		var review authenticationv1.TokenReview
		err := json.NewDecoder(r.Body).Decode(&review)
		review.Status.Authenticated, review.Status.Audiences = err == nil, review.Spec.Audiences
		review.Status.User.Username = "system:serviceaccount:" + remote.Namespace + ":" + strings.TrimSuffix(review.Spec.Token, claims)
		return review
	})
	var calls atomic.Int64
	proxy := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	routes.HandleFunc(namespace+"/services/"+remote.ProxyName+"/proxy"+remote.Path, func(w http.ResponseWriter, r *http.Request) {
		r.URL.Scheme, r.URL.Host, r.URL.Path = "https", gateway.String(), remote.Path
		reply, err := proxy.RoundTrip(r)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		defer reply.Body.Close()
		if calls.Add(1)%3 == 0 {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Content-Type", reply.Header.Get("Content-Type"))
		w.WriteHeader(reply.StatusCode)
		_, _ = io.Copy(w, reply.Body)
	})
	return routes
}

func (w workstation) command(args ...string) *exec.Cmd {
	return w.Command(w.program, append([]string{"--kubeconfig=" + os.DevNull, "--server=" + w.server}, args...)...)
}

func (w workstation) run(args ...string) harness.Result { return w.Run(w.command(args...)) }

func TestKubectlFetchesFilesOverABadConnection(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	nodes, backups := c.Add(2), c.Path("backups")
	c.Init(nodes[0], "-f", c.Spec("voters: 1\netcd: {"+quickTimers+"}\nbackup: {destination: "+backups+"}"))
	c.Join(nodes[1])
	// Random values do not shrink, so the backup takes several replies.
	for i, client := 0, c.Client(); i < 4; i++ {
		value := make([]byte, 1<<20)
		_, _ = rand.Read(value)
		_, err := client.Put(c.Context(), fmt.Sprint("key", i), string(value))
		harness.Check(t, err)
	}
	w := newWorkstation(t, c, nodes[1])

	location := w.run("backup", "create").OK()
	if made := harness.JSON[[]rpc.Operation](nodes[0], "operations"); len(made) != 1 || made[0].By != "kubectl:alice on n1" {
		t.Errorf("want one backup by alice, on the first member: %+v", made)
	}
	w.run("backup", "verify", filepath.Base(location)).OK()
	fetched := w.run("backup", "download", "--out", "here").OK()
	for _, source := range []string{fetched, w.run("backup", "export", "--out", "plain.db").OK()} {
		nodes[0].Must("backup", "verify", c.Path(source))
	}
	w.run("backup", "export", "--out", "plain.db").Fails(1, "already exists")
	if listing := c.Run(c.Command("tar", "-tzf", w.run("bundle").OK())).OK(); !strings.Contains(listing, "nodes/n2/agent.log") {
		t.Errorf("the bundle holds:\n%s", listing)
	}
	w.run("certs", "issue", "app", "--out", "app").OK()
	_, err := harness.LoadTLS(c.Path("app", "ca.crt"), c.Path("app", "app.crt"), c.Path("app", "app.key"))
	harness.Check(t, err)
	if key, _ := os.Stat(c.Path("app", "app.key")); key.Mode().Perm() != 0o600 {
		t.Errorf("the key has mode %v", key.Mode())
	}
	if here, there := w.run("logs", "n1", "--tail", "1").OK(), nodes[1].Must("logs", "n1"); strings.Contains(here, "\n") || !strings.Contains(there, here) || here == "" {
		t.Errorf("the last line of the log is %q", here)
	}

	for _, outside := range []string{string(nodes[0].Dir), backups + "/snapshots/../..", ".."} {
		w.run("backup", "export", outside, "--out", "stolen.db").Fails(1, "is not a backup in")
	}
	w.run("backup", "list", "--", "--s3-ca=x").Fails(1, "snapshots/--s3-ca=x does not exist")
	w.run("doctor", "--node", "n9").Fails(1, `no node is named "n9"`)
	w.run("backup", "list", "-o", "yaml").Fails(2, "text or json", "kubectl quorate backup list --help")

	snapshot := filepath.Join(location, "snapshot.db.zst")
	stored, err := os.ReadFile(snapshot)
	harness.Check(t, err)
	stored[len(stored)/2]++
	harness.Check(t, os.WriteFile(snapshot, stored, 0o600))
	w.run("backup", "download", location, "--out", "damaged").Fails(1, "does not match its checksum")
	for _, pattern := range []string{c.Path("damaged", "*"), c.Path("stolen.db"), c.Path(".quorate-*"), nodes[0].Dir.Path("remote", "*")} {
		if left, _ := filepath.Glob(pattern); len(left) > 0 {
			t.Errorf("%v was left behind", left)
		}
	}
}

func TestKubectlAsksAndIsInterruptedAtTheWorkstation(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, "etcd: {"+quickTimers+"}")
	n := c.Any()
	w := newWorkstation(t, c, n)
	w.run("certs", "rotate", "--ca").OK()
	finish := func(typed string) harness.Result {
		cmd := w.command("certs", "rotate", "--ca", "--finish")
		cmd.Stdin = keyboard(t, typed)
		return c.Run(cmd)
	}
	trustsTwo := func() bool {
		d, err := rpc.Describe.Do(c.Context(), rpc.Dial(n.Dir), rpc.None{})
		harness.Check(t, err)
		return d.Record.Trust.Other != nil
	}
	w.run("certs", "rotate", "--ca", "--finish").Fails(2, "pass --yes")
	if finish("n\n").Fails(1, "[y/N]", "nothing was changed"); !trustsTwo() {
		t.Fatal("the old CA was dropped without consent")
	}
	if finish("y\n").OK(); trustsTwo() {
		t.Fatal("the old CA stays")
	}
	if !slices.ContainsFunc(n.Events(), func(e cluster.Event) bool { return strings.Contains(e.Message, "kubectl:alice") }) {
		t.Errorf("no event names the person: %v", n.Events())
	}

	waiting := c.Spawn(w.command("wait", "--voters", "3"))
	waitPrinted(t, waiting, "voter")
	waiting.Signal(syscall.SIGINT)
	waiting.Wait().Fails(1, "interrupted")

	waiting = c.Spawn(w.command("wait", "--voters", "3"))
	waitPrinted(t, waiting, "voter")
	n.Stop()
	n.Start()
	waiting.Wait().Fails(1, "ended with its agent")
}
