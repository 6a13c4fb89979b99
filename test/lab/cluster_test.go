//go:build cluster

package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/test/support/harness"
)

const callTimeout = 2 * time.Second

// api returns a client of one node's API server, or for the hub of the load balancer.
func (l lab) api(n node) *kubernetes.Clientset { return l.apiWithin(n, callTimeout) }

func (l lab) apiWithin(n node, timeout time.Duration) *kubernetes.Clientset {
	l.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(l.dir, "nodes", "admin.conf"))
	harness.Check(l, err)
	if n != hub {
		config.Host = "https://" + n.at("6443")
	}
	config.Dial, config.Timeout, config.QPS, config.WarningHandler = l.dial, timeout, -1, rest.NoWarnings{}
	// A new connection finds an API server that is back sooner than a failed ping does.
	config.NextProtos = []string{"http/1.1"}
	client, err := kubernetes.NewForConfig(config)
	harness.Check(l, err)
	return client
}

// install applies quorate's manifests, and waits for an agent on every node.
func (l lab) install(image string) {
	l.Helper()
	l.must(l.apply(l.must(l.run("", harness.Binary(l), "manifests", "--image", image))))
	l.awaitAgents(image)
}

func (l lab) awaitAgents(image string) {
	l.Helper()
	l.must(l.kubectl("wait", "--for=condition=Established", "crd/etcds.quorate.dev"))
	l.must(l.kubectl("-n", manifests.Namespace, "rollout", "status", "--timeout="+patience.String(), "daemonset/"+manifests.Operator))
	for _, n := range l.nodes() {
		l.awaitAgent(n, image)
	}
}

func (l lab) awaitAgent(n node, image string) {
	l.Helper()
	l.await("the agent answers on "+string(n), func() error {
		if _, err := l.kubectl("-n", metav1.NamespaceSystem, "wait", "pod/quorate-agent-"+string(n), "--timeout=5s",
			"--for=jsonpath={.spec.containers[0].image}="+image); err != nil {
			return err
		}
		_, err := l.quorate(n, "status")
		return err
	})
}

// create creates the resource with a spec, in YAML's flow style.
func (l lab) create(spec string) (string, error) {
	return l.apply("{apiVersion: quorate.dev/v1alpha1, kind: Etcd, metadata: {name: cluster}, spec: " + spec + "}")
}

// patch changes the resource's spec.
func (l lab) patch(spec string) {
	l.Helper()
	// The load balancer takes a moment to notice that an API server has come or gone.
	l.await("the resource is patched", func() error {
		_, err := l.kubectl("patch", "etcd", "cluster", "--type=merge", "--request-timeout=10s", "-p", `{"spec":`+spec+"}")
		return err
	})
}

// awaitResource returns the resource once check accepts it.
func (l lab) awaitResource(what string, check func(*v1alpha1.Etcd) error) *v1alpha1.Etcd {
	l.Helper()
	var etcd *v1alpha1.Etcd
	client := l.api(hub).RESTClient()
	l.await(what, func() error {
		data, err := client.Get().AbsPath("/apis/quorate.dev/v1alpha1/etcds/cluster").DoRaw(context.Background())
		if err != nil {
			return err
		}
		etcd = new(v1alpha1.Etcd)
		harness.Check(l, json.Unmarshal(data, etcd))
		if etcd.Status.ObservedGeneration != etcd.Generation {
			return fmt.Errorf("the status answers generation %d of %d: %s", etcd.Status.ObservedGeneration, etcd.Generation, etcd.Status.Next)
		}
		return check(etcd)
	})
	return etcd
}

func (l lab) resource() *v1alpha1.Etcd {
	l.Helper()
	return l.awaitResource("the status is current", func(*v1alpha1.Etcd) error { return nil })
}

func condition(s v1alpha1.Status, kind string, want metav1.ConditionStatus) error {
	if c := meta.FindStatusCondition(s.Conditions, kind); c == nil || c.Status != want {
		return fmt.Errorf("%s is not %s: %v; next: %s", kind, want, c, s.Next)
	}
	return nil
}

// healthy returns nil if the nodes that are on are the members, and all are healthy voters.
func (l lab) healthy(s v1alpha1.Status) error {
	var voters []node
	for _, m := range s.Members {
		if m.Role != v1alpha1.Voter || m.Health != v1alpha1.Healthy {
			return fmt.Errorf("%s is a %s and %s (%s); next: %s", m.Name, m.Role, m.Health, m.Message, s.Next)
		}
		voters = append(voters, node(m.Name))
	}
	if slices.Sort(voters); !slices.Equal(voters, l.nodes()) {
		return fmt.Errorf("the voters are %v, not %v; next: %s", voters, l.nodes(), s.Next)
	}
	return condition(s, v1alpha1.Available, metav1.ConditionTrue)
}

// settled waits until every node that is on is a healthy voter under a keeper,
// nothing is due or wrong, and every API server is ready.
func (l lab) settled() *v1alpha1.Etcd {
	l.Helper()
	l.apiServersReady()
	return l.awaitResource("the cluster settles", func(etcd *v1alpha1.Etcd) error {
		for _, n := range l.nodes() {
			if len(l.processes(n, "quorate", "keeper")) != 1 {
				return fmt.Errorf("no keeper runs on %s; next: %s", n, etcd.Status.Next)
			}
		}
		return errors.Join(l.healthy(etcd.Status),
			condition(etcd.Status, v1alpha1.Progressing, metav1.ConditionFalse),
			condition(etcd.Status, v1alpha1.Degraded, metav1.ConditionFalse))
	})
}

func (l lab) apiServersReady() {
	l.Helper()
	for _, n := range l.nodes() {
		client := l.api(n).RESTClient()
		l.await("the API server on "+string(n)+" is ready", func() error {
			_, err := client.Get().AbsPath("/readyz").DoRaw(context.Background())
			return err
		})
	}
	l.await("the load balancer answers", func() error {
		_, err := l.kubectl("get", "--raw=/readyz", "--request-timeout=5s")
		return err
	})
}

// status is `quorate status` on a node.
func (l lab) status(n node) (v1alpha1.Status, error) {
	var s v1alpha1.Status
	out, err := l.quorate(n, "status", "-o", "json")
	if err == nil {
		err = json.Unmarshal([]byte(out), &s)
	}
	return s, err
}

// ids returns the member ID of each node.
func ids(s v1alpha1.Status) map[node]string {
	all := map[node]string{}
	for _, m := range s.Members {
		all[node(m.Name)] = m.ID
	}
	return all
}

func leader(s v1alpha1.Status) node {
	for _, m := range s.Members {
		if m.Leader {
			return node(m.Name)
		}
	}
	return ""
}

func (l lab) same(what string, before, after any) {
	l.Helper()
	if diff := cmp.Diff(before, after); diff != "" {
		l.Fatalf("%s changed (-before +after):\n%s", what, diff)
	}
}

func (l lab) contains(text, phrase string) {
	l.Helper()
	if !strings.Contains(text, phrase) {
		l.Fatalf("found no %q in:\n%s", phrase, text)
	}
}

// restarted waits until each node runs another process of a program than before.
func (l lab) restarted(program string, before map[node]process, words ...string) {
	l.Helper()
	l.await(program+" has restarted on each node", func() error {
		for n, p := range l.running(program, words...) {
			if p.PID == before[n].PID {
				return fmt.Errorf("not on %s", n)
			}
		}
		return nil
	})
}

// etcdRunsWith ends the test unless every etcd has the flags.
func (l lab) etcdRunsWith(flags ...string) {
	l.Helper()
	for n, p := range l.running("etcd") {
		for _, flag := range flags {
			if !slices.Contains(p.Args, flag) {
				l.Fatalf("etcd on %s runs without %s: %v", n, flag, p.Args)
			}
		}
	}
}

// endpointsAre waits until the ConfigMap lists exactly the given members.
func (l lab) endpointsAre(s v1alpha1.Status) {
	l.Helper()
	want := map[string]string{}
	for n, id := range ids(s) {
		want[id] = n.ip()
	}
	configMaps := l.api(hub).CoreV1().ConfigMaps(manifests.Namespace)
	l.await("the endpoints are the voters", func() error {
		got, err := configMaps.Get(context.Background(), "etcd-endpoints", metav1.GetOptions{})
		if err == nil && !maps.Equal(got.Data, want) {
			return fmt.Errorf("they are %v, not %v", got.Data, want)
		}
		return err
	})
}

// guardsReady waits until the budget counts a ready guard on each node, and allows one drain.
func (l lab) guardsReady() {
	l.Helper()
	budgets := l.api(hub).PolicyV1().PodDisruptionBudgets(manifests.Namespace)
	l.await("every guard is ready", func() error {
		budget, err := budgets.Get(context.Background(), "quorate-guard", metav1.GetOptions{})
		if err == nil && (int(budget.Status.CurrentHealthy) != len(l.nodes()) || budget.Status.DisruptionsAllowed != 1) {
			return fmt.Errorf("the budget says %+v", budget.Status)
		}
		return err
	})
}

// eventRecorded waits for a Kubernetes Event about the resource that mentions a phrase.
func (l lab) eventRecorded(phrase string) {
	l.Helper()
	events := l.api(hub).CoreV1().Events(metav1.NamespaceDefault)
	l.await("an Event mentions "+phrase, func() error {
		list, err := events.List(context.Background(), metav1.ListOptions{FieldSelector: "involvedObject.kind=Etcd"})
		if err == nil && !slices.ContainsFunc(list.Items, func(e corev1.Event) bool { return strings.Contains(e.Reason+" "+e.Message, phrase) }) {
			return fmt.Errorf("none of %d does", len(list.Items))
		}
		return err
	})
}

// join boots a blank node, and runs `kubeadm join --control-plane` on it.
func (l lab) join(n node, flags ...string) {
	l.Helper()
	from := l.nodes()[0]
	l.must(l.script("boot", string(n)))
	l.must(l.script(append([]string{"join", string(n), string(from)}, flags...)...))
}

// awaitDegraded waits until every member is healthy, and Degraded names a cause.
func (l lab) awaitDegraded(cause string) {
	l.Helper()
	l.awaitResource("the status names "+cause, func(etcd *v1alpha1.Etcd) error {
		if err := errors.Join(condition(etcd.Status, v1alpha1.Degraded, metav1.ConditionTrue), l.healthy(etcd.Status)); err != nil {
			return err
		}
		if said := meta.FindStatusCondition(etcd.Status.Conditions, v1alpha1.Degraded).Message; !strings.Contains(said, cause) {
			return errors.New(said)
		}
		return nil
	})
}
