package operator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/rpc/reach"
)

// enroll has this node's agent join the cluster of any other control-plane
// node, and reports whether one had a cluster.
func (o *operator) enroll(ctx context.Context, nodes map[string]*corev1.Node) (bool, error) {
	agents, _ := answering(ctx, o.peers(ctx, nodes)) // An adoption names the silent ones.
	return rpc.EnrollByCA.Do(ctx, o.agent, agents)
}

// join is enroll for a node that waits. Once there is a cluster to join, it says
// why no agent answers, in an Event too: only this node can know.
func (o *operator) join(ctx context.Context, etcd *v1alpha1.Etcd, nodes map[string]*corev1.Node) error {
	agents, silence := answering(ctx, o.peers(ctx, nodes))
	if len(agents) > 0 || len(silence) == 0 || !adopted(etcd) {
		_, err := rpc.EnrollByCA.Do(ctx, o.agent, agents)
		return err
	}
	message := fmt.Sprintf("%s cannot join, because no other agent answers it: %s", o.Node, strings.Join(silence, "; "))
	if message != o.unjoined {
		event := cluster.Event{Time: time.Now(), By: o.Node, Kind: "NodeCannotJoin", Message: message, Warning: true}
		if err := o.kube.Create(ctx, kubernetesEvent(etcd, event)); err != nil {
			return errors.Join(errors.New(message), err)
		}
		o.unjoined = message
	}
	return errors.New(message)
}

// peers returns where other agents may be. They listen beside etcd, which need
// not be on the Nodes' network.
func (o *operator) peers(ctx context.Context, nodes map[string]*corev1.Node) []cluster.Address {
	// Each source may be missing, and the others then serve.
	published := &corev1.ConfigMap{ObjectMeta: ours(endpointsName)}
	_ = o.kube.Get(ctx, client.ObjectKeyFromObject(published), published)
	h, _ := o.readHost(nodes[o.Node])
	hosts := slices.Collect(maps.Values(published.Data))
	for _, node := range nodes {
		hosts = append(hosts, internalIPs(node)...)
	}
	return h.others(hosts)
}

// others returns the addresses of the given hosts and of the members that kubeadm
// found when it joined this one, without this host's own.
func (h host) others(hosts []string) []cluster.Address {
	var all []cluster.Address
	for _, host := range hosts {
		if address, err := cluster.ParseAddress(host); err == nil {
			all = append(all, address)
		}
	}
	if h.etcd != nil {
		members, _ := kubeadm.Flag(h.etcd, "initial-cluster")
		for member := range strings.SplitSeq(members, ",") {
			_, url, _ := strings.Cut(member, "=")
			if address, err := cluster.AddressOfPeer(url); err == nil {
				all = append(all, address)
			}
		}
	}
	slices.SortFunc(all, func(a, b cluster.Address) int { return strings.Compare(a.String(), b.String()) })
	return slices.DeleteFunc(slices.Compact(all), h.has)
}

// answering returns the addresses at which an agent answers, and why the others
// are silent. It tries all at once, or one behind a firewall would use up the pass.
func answering(ctx context.Context, addresses []cluster.Address) (agents []cluster.Address, silence []string) {
	const patience = 3 * time.Second
	causes := make([]string, len(addresses))
	var wg sync.WaitGroup
	for i, address := range addresses {
		wg.Go(func() {
			dial, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			if channel, err := rpc.OpenChannel(dial, address); err == nil {
				channel.Close()
			} else {
				causes[i] = "at " + address.Agent() + " " + reach.WhySilent(ctx, address, err)
			}
		})
	}
	wg.Wait()
	for i, cause := range causes {
		if cause == "" {
			agents = append(agents, addresses[i])
		} else {
			silence = append(silence, cause)
		}
	}
	return agents, silence
}
