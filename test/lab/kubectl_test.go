//go:build cluster

package lab

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/remote"
	"quorate.dev/quorate/test/support/gobuild"
	"quorate.dev/quorate/test/support/harness"
)

// desk is a workstation: kubectl, the plugin, and a kubeconfig with one role.
type desk struct {
	lab

	home string
}

// TestLabKubectl does the second day's work with nothing but a kubeconfig.
func TestLabKubectl(t *testing.T) {
	l := start(t, 3)
	l.install(l.image())
	l.must(l.create("{backup: {destination: " + backups + "}}"))
	l.settled()
	viewer, operator := l.desk("viewer", manifests.ViewRole), l.desk("operator", manifests.OperateRole)
	for _, stage := range []struct {
		name, home string
		run        func(desk)
	}{
		{"Look", operator, look},
		{"Backups", operator, backUpFromAfar},
		{"Changes", operator, changeFromAfar},
		{"Limits", operator, operatorsLimits},
		{"View", viewer, viewOnly},
		{"Tokens", operator, gatewayTokens},
		{"RotateCA", operator, rotateCAFromAfar},
		{"DeadNode", operator, deadNode},
	} {
		if !t.Run(stage.name, func(t *testing.T) { stage.run(desk{lab{t, l.dir}, stage.home}) }) {
			l.diagnose()
			return
		}
	}
}

// desk returns the home directory of a new user who is bound to a ClusterRole.
func (l lab) desk(user, role string) string {
	l.Helper()
	home := l.TempDir()
	program, err := gobuild.Program{Package: "./cmd/kubectl-quorate", Output: "kubectl-quorate"}.Build()
	harness.Check(l, err)
	for _, name := range []string{"kubectl-quorate", "kubectl_complete-quorate"} {
		harness.Check(l, os.Symlink(program, filepath.Join(home, name)))
	}
	l.must(l.apply(l.must(l.kubectl("create", "serviceaccount", user, "--dry-run=client", "-o", "yaml"))))
	l.must(l.apply(l.must(l.kubectl("create", "clusterrolebinding", user, "--clusterrole", role, "--serviceaccount", "default:"+user, "--dry-run=client", "-o", "yaml"))))
	config, err := clientcmd.LoadFromFile(filepath.Join(l.dir, "nodes", "admin.conf"))
	harness.Check(l, err)
	config.AuthInfos = map[string]*clientcmdapi.AuthInfo{config.Contexts[config.CurrentContext].AuthInfo: {Token: l.must(l.kubectl("create", "token", user))}}
	harness.Check(l, clientcmd.WriteToFile(*config, filepath.Join(home, "kubeconfig")))
	return home
}

// kubectl runs as the desk's user, in its home.
func (d desk) kubectl(args ...string) (string, error) {
	return d.on(hub, append([]string{"sh", "-c", `cd "$0" && KUBECONFIG=$0/kubeconfig PATH=$0:$PATH exec kubectl "$@"`, d.home}, args...)...)
}

func (d desk) plugin(args ...string) string {
	d.Helper()
	out := d.must(d.kubectl(append([]string{"quorate"}, args...)...))
	d.Logf("kubectl quorate %s\n%.300s", strings.Join(args, " "), out)
	return out
}

// refused ends the test unless a kubectl command fails with a phrase.
func (d desk) refused(phrase string, args ...string) {
	d.Helper()
	_, err := d.kubectl(args...)
	if err == nil {
		d.Fatalf("kubectl %v was allowed", args)
	}
	_, said, _ := strings.Cut(err.Error(), "\n")
	d.contains(said, phrase)
}

func look(d desk) {
	d.await("the gateway answers", func() error {
		_, err := d.kubectl("quorate", "history")
		return err
	})
	d.contains(d.plugin("status"), "DB SIZE")
	d.contains(d.plugin("events"), "EVENT")
	for _, n := range d.nodes() {
		d.contains(d.plugin("logs", string(n)), `"name":"`+string(n)+`"`)
		d.contains(d.plugin("certs", "list", "--node", string(n)), n.ip())
		d.contains(d.plugin("doctor", "--node", string(n)), n.ip())
	}
	d.contains(d.must(d.kubectl("__complete", "quorate", "restart", "")), "n1\nn2\nn3")
	listing := d.must(d.run("", "tar", "-tzf", filepath.Join(d.home, d.plugin("bundle"))))
	for _, n := range d.nodes() {
		d.contains(listing, "/nodes/"+string(n)+"/etcd.log")
	}
}

func backUpFromAfar(d desk) {
	d.whileWriting(d.nodes(), func() {
		location := d.plugin("backup", "create")
		d.contains(d.plugin("backup", "list"), location)
		d.contains(d.plugin("backup", "verify"), "is good")
		for _, fetched := range []string{d.plugin("backup", "download", location), d.plugin("backup", "export", "--out", "snapshot.db")} {
			d.contains(d.must(d.run("", harness.Binary(d), "backup", "verify", filepath.Join(d.home, fetched))), "is good")
		}
	})
	if left, _ := filepath.Glob(d.path(n1, manifests.StateDir+"/remote/*")); len(left) > 0 {
		d.Errorf("the node keeps %v", left)
	}
}

func changeFromAfar(d desk) {
	const serverCert, flag = "/etc/kubernetes/pki/etcd/server.crt", "--max-txn-ops=300"
	d.whileWriting(d.nodes(), func() {
		before := d.running("etcd")
		d.plugin("restart")
		d.restarted("etcd", before)
		d.eventRecorded("kubectl:default:operator")

		d.plugin("defrag")
		d.eventRecorded("defragmented")

		old := d.read(n2, serverCert)
		d.plugin("certs", "rotate")
		if d.read(n2, serverCert) == old {
			d.Error("the certificate on n2 is the old one")
		}

		d.plugin("maintenance", "begin", string(n2))
		d.contains(d.must(d.quorate(n3, "status")), "maintenance")
		d.plugin("maintenance", "end", string(n2))

		d.patch(`{"etcd":{"extraArgs":{"max-txn-ops":"300"}}}`)
		d.settled()
		d.etcdRunsWith(flag)
		d.plugin("rollback")
		d.settled()
		for n, p := range d.running("etcd") {
			if strings.Contains(strings.Join(p.Args, " "), flag) {
				d.Errorf("etcd on %s still has %s", n, flag)
			}
		}
	})
}

func operatorsLimits(d desk) {
	d.refused("forbidden", "patch", "etcd", "cluster", "--type=merge", "-p", `{"spec":{"etcd":{"image":"other"}}}`)
	d.refused("forbidden", "-n", manifests.Namespace, "get", "secrets")
	d.refused("forbidden", "-n", manifests.Namespace, "create", "token", manifests.Operator)
	d.refused("administrator", "quorate", "certs", "issue", "app", "--out", "app")
	d.refused("is not a backup in "+backups, "quorate", "backup", "export", "/var/lib/etcd", "--out", "data.db")
	d.refused(cli+" backup create --to=/etc", "quorate", "backup", "create", "--to", "/etc")
	d.refused("as root on n1", "quorate", "restore", backups)
	d.same("the right to ask for operations", "yes", d.must(d.kubectl("auth", "can-i", "create", "etcdoperations")))

	d.plugin("certs", "issue", "app", "--out", "app", "--kubeconfig", filepath.Join(d.dir, "nodes", "admin.conf"))
	issued := func(name string) string { return filepath.Join(d.home, "app", name) }
	d.must(d.on(hub, "etcdctl", "--endpoints=https://"+n1.at("2379"), "--cacert", issued("ca.crt"), "--cert", issued("app.crt"), "--key", issued("app.key"), "endpoint", "health"))
}

func viewOnly(d desk) {
	before, etcds := d.settled().Status, d.running("etcd")
	d.contains(d.plugin("status"), before.ClusterID)
	var status v1alpha1.Status
	harness.Check(d, json.Unmarshal([]byte(d.plugin("status", "-o", "json")), &status))
	harness.Check(d, d.healthy(status))
	d.contains(d.plugin("events"), "defragmented")
	for _, line := range []string{
		"backup create", "backup list", "backup verify", "backup download", "backup export --out snapshot.db", "restart", "defrag",
		"certs rotate", "rollback", "bundle", "logs n1", "maintenance begin n1",
	} {
		d.refused("this takes the ClusterRole "+manifests.OperateRole, append([]string{"quorate"}, strings.Fields(line)...)...)
	}
	d.refused("forbidden", "create", "--raw", "/api/v1/namespaces/"+manifests.Namespace+"/services/"+remote.ProxyName+"/proxy"+remote.Path, "-f", os.DevNull)
	d.refused("no", "auth", "can-i", "create", "etcdoperations")
	d.same("etcd's processes", etcds, d.running("etcd"))
}

// gatewayTokens calls the port itself, as anything on the nodes' network can.
func gatewayTokens(d desk) {
	client := &http.Client{Transport: &http.Transport{DialContext: d.dial, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	defer client.CloseIdleConnections()
	token := func(account string, flags ...string) string {
		return d.must(d.lab.kubectl(append([]string{"-n", manifests.Namespace, "create", "token", account}, flags...)...))
	}
	account, audience, brief := remote.Operate.Account(), "--audience="+remote.Audience, "--duration=10m"
	good := token(account, audience, brief)
	for _, c := range []struct {
		what, token, verb string
		want              int
	}{
		{"no token", "", "history", http.StatusForbidden},
		{"a damaged token", good[:len(good)-10], "history", http.StatusForbidden},
		{"the API server's audience", token(account, brief), "history", http.StatusForbidden},
		{"a lasting token", token(account, audience, "--duration=24h"), "history", http.StatusForbidden},
		{"another account's token", token(manifests.Operator, audience, brief), "history", http.StatusForbidden},
		{"another role's verb", good, "certs issue", http.StatusBadRequest},
		{"a node's verb", good, "release", http.StatusBadRequest},
		{"a good token", good, "history", http.StatusOK},
	} {
		body, err := json.Marshal(remote.Exchange{ID: "the test with " + c.what, Start: &remote.Command{Verb: c.verb}})
		harness.Check(d, err)
		request, err := http.NewRequestWithContext(context.Background(), http.MethodPost, "https://"+n2.at(strconv.Itoa(remote.Port))+remote.Path, strings.NewReader(string(body)))
		harness.Check(d, err)
		request.Header.Set(remote.TokenHeader, c.token)
		reply, err := client.Do(request)
		harness.Check(d, err)
		harness.Check(d, reply.Body.Close())
		d.same("the answer to "+c.what, c.want, reply.StatusCode)
	}
}

// rotateCAFromAfar restarts every API server, and so the one that carries the command.
func rotateCAFromAfar(d desk) {
	const caFile = "/etc/kubernetes/pki/etcd/ca.crt"
	old := strings.TrimSpace(d.read(n1, caFile))
	d.whileWriting(d.nodes(), func() {
		d.plugin("certs", "rotate", "--ca")
		d.settled()
		d.refused("pass --yes", "quorate", "certs", "rotate", "--ca", "--finish")
		d.plugin("certs", "rotate", "--ca", "--finish", "--yes")
		d.settled()
	})
	if strings.Contains(d.read(n1, caFile), old) {
		d.Error("the old CA is still trusted")
	}
}

// deadNode asks while the Service still lists a gateway that is gone.
func deadNode(d desk) {
	d.must(d.script("kill", string(n3)))
	d.apiServersReady()
	d.contains(d.plugin("backup", "create"), backups)
	d.must(d.script("boot", string(n3)))
	d.settled()
}
