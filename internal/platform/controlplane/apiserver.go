package controlplane

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/pki"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/sys/foreign"
)

const (
	serversFlag  = "etcd-servers"
	probeTimeout = 3 * time.Second
)

// wantedServers returns what --etcd-servers should be, given what it is and what
// it was before quorate first changed it.
func wantedServers(record *cluster.Record, current, original string) string {
	if record.Spec.Kubernetes.EtcdServers != v1alpha1.AllVoters {
		return cmp.Or(original, current)
	}
	var urls []string
	for _, n := range record.Nodes {
		if n.Votes() && n.Removing == "" {
			urls = append(urls, n.Address.ClientURL())
		}
	}
	slices.Sort(urls)
	return cmp.Or(strings.Join(urls, ","), current)
}

// onlyLocal reports whether every URL of a list leads to the member at the address.
func onlyLocal(servers string, address cluster.Address) bool {
	for server := range strings.SplitSeq(servers, ",") {
		u, err := url.Parse(server)
		if err != nil {
			return false
		}
		if ip, _ := netip.ParseAddr(u.Hostname()); !ip.IsLoopback() && u.Hostname() != "localhost" && u.Hostname() != address.Host {
			return false
		}
	}
	return true
}

// rewrite gives the API server's manifest the members that were wanted when its restart was ordered.
func (n *care) rewrite(pod *corev1.Pod) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	m := *n.memo
	current, _ := kubeadm.Flag(pod, serversFlag)
	want := wantedServers(n.orderedBy, current, m.Servers)
	if want == current {
		return nil
	}
	m.Servers = cmp.Or(m.Servers, current)
	if err := n.remember(m); err != nil {
		return err
	}
	kubeadm.SetFlag(pod, serversFlag, want)
	if _, err := kubeadm.WritePod(n.kube.Manifest(kubeadm.APIServer), pod); err != nil || want != m.Servers {
		return err
	}
	// The flag is the user's again.
	m.Servers = ""
	return n.remember(m)
}

// sighting is what a look at the API server found.
type sighting struct {
	// servers is the --etcd-servers of its manifest.
	servers string
	// ready is set only once what runs is what the manifest says.
	ready bool
}

func look(ctx context.Context, pod *corev1.Pod) *sighting {
	current, _ := kubeadm.Flag(pod, serversFlag)
	processes := running(kubeadm.APIServer)
	outdated := slices.ContainsFunc(processes, func(p foreign.Process) bool {
		args, _ := p.Args()
		actual, _ := kubeadm.FlagIn(args, serversFlag)
		return actual != current
	})
	return &sighting{servers: current, ready: len(processes) > 0 && !outdated && ready(ctx, pod)}
}

// ready asks the API server as the kubelet does, with no credential.
func ready(ctx context.Context, pod *corev1.Pod) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	inside, _ := kubeadm.Flag(pod, "client-ca-file")
	file, _ := kubeadm.HostPath(pod, inside)
	roots, err := pki.ReadPool(file)
	if err != nil {
		return false
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+pod.Annotations[kubeadm.APIServerEndpoint]+"/readyz", nil)
	if err != nil {
		return false
	}
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "kubernetes"}}
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	// With anonymous requests turned off, an answer is all that can be had.
	return reply.StatusCode == http.StatusOK || reply.StatusCode == http.StatusUnauthorized
}

// commLength is how much of a program's name the kernel keeps.
const commLength = 15

// running returns the node's own processes of a program. A control plane that
// the node hosts for another cluster is not on the node's network.
func running(program string) []foreign.Process {
	own, _ := os.Readlink("/proc/self/ns/net")
	return slices.DeleteFunc(foreign.Named(program[:min(len(program), commLength)]), func(p foreign.Process) bool {
		network, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", p.PID))
		return err != nil || network != own
	})
}

// stop gives a process only a moment: an API server would wait a minute for its watches.
func stop(ctx context.Context, processes []foreign.Process, why string) error {
	var errs []error
	for _, p := range processes {
		if args, err := p.Args(); err == nil && p.Alive() {
			slog.Info("restarting "+args[0], "because", why)
			errs = append(errs, p.Stop(ctx))
		}
	}
	return errors.Join(errs...)
}
