package controlplane

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/pki"
	"quorate.dev/quorate/internal/platform"
	"quorate.dev/quorate/internal/platform/adopt"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/platform/staticpod"
	"quorate.dev/quorate/internal/sys/foreign"
	"quorate.dev/quorate/internal/sys/store"
)

const (
	period      = time.Second
	passTimeout = 10 * time.Second
)

// memo is what must outlive the agent. Processes are named rather than compared
// with times, so that no clock can cause or hide a restart.
type memo struct {
	Cluster cluster.ID `json:"cluster"`
	// Rewound lists the processes that hold what they read in an earlier epoch.
	Rewound []foreign.Process `json:"rewound,omitempty"`
	// Bundle is the hash of etcd's CAs, and Mistrusting lists the API servers that read others.
	Bundle      string            `json:"bundle"`
	Mistrusting []foreign.Process `json:"mistrusting,omitempty"`
	// Servers is the user's --etcd-servers, while quorate keeps that flag.
	Servers string `json:"servers,omitempty"`
}

// care keeps a node's API server, controller manager and scheduler in step with etcd.
// It needs no Kubernetes client: it ends a process, and the kubelet starts it again.
type care struct {
	pod     *staticpod.Runner
	host    *adopt.Host
	dir     store.Dir
	kube    kubeadm.Dir
	address cluster.Address
	copies  copies

	firstLook sync.Once

	mu sync.Mutex
	// memo is nil until a record has been followed.
	memo *memo
	// seen is nil when the node has no API server.
	seen *sighting
	// ordered is the latest step that asked for a restart, and taken the latest that got one.
	ordered, taken int64
	orderedBy      *cluster.Record
}

func (n *care) memoPath() string { return n.dir.Path("controlplane.json") }

// Follow takes in a record whose certificates are on disk. From its return on,
// APIServer says whether the API server has yet to read them.
func (n *care) Follow(record *cluster.Record) error {
	if err := n.follow(record); err != nil {
		return fmt.Errorf("cannot keep track of the API server: %w", err)
	}
	// Until Run's first pass the node would seem to have no API server to wait for.
	n.firstLook.Do(func() {
		pod, err := kubeadm.ReadPod(n.kube.Manifest(kubeadm.APIServer))
		if err != nil {
			return // Run reports it.
		}
		seen := look(context.Background(), pod)
		n.mu.Lock()
		defer n.mu.Unlock()
		n.seen = cmp.Or(n.seen, seen)
	})
	return nil
}

func (n *care) follow(record *cluster.Record) (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	old := n.memo
	if old == nil {
		if old, err = store.Load[memo](store.OS, n.memoPath()); err != nil {
			slog.Warn("forgetting what was known of the control plane", "cause", err)
		}
	}
	next := memo{Cluster: record.Epoch.Cluster, Bundle: fmt.Sprintf("%x", sha256.Sum256(pki.TrustBundle(record.Trust)))}
	if old != nil && old.Cluster == next.Cluster && old.Bundle == next.Bundle {
		n.memo = old
		return nil
	} else if old != nil {
		next.Rewound, next.Mistrusting, next.Servers = old.Rewound, old.Mistrusting, old.Servers
		if old.Cluster != next.Cluster {
			next.Rewound = slices.Concat(running(kubeadm.APIServer), running(kubeadm.ControllerManager), running(kubeadm.Scheduler))
		}
		if old.Bundle != next.Bundle {
			next.Mistrusting = running(kubeadm.APIServer)
		}
	}
	return n.remember(next)
}

func (n *care) remember(m memo) error {
	if err := store.Save(store.OS, n.memoPath(), m); err != nil {
		return err
	}
	n.memo = &m
	return nil
}

// APIServer judges the API server by a record, or returns nil if the node has none.
// A verdict kept from the last pass would show a new spec as carried out.
func (n *care) APIServer(record *cluster.Record) *cluster.APIServer {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.seen == nil {
		return nil
	}
	state := &cluster.APIServer{Local: onlyLocal(n.seen.servers, n.address), Step: n.ordered, Ready: n.seen.ready && n.ordered == n.taken}
	if slices.ContainsFunc(n.memo.Mistrusting, foreign.Process.Alive) {
		state.Stale = "it reads etcd's CAs only at a start"
	} else if wantedServers(record, n.seen.servers, n.memo.Servers) != n.seen.servers {
		state.Stale = "its --etcd-servers must change"
	}
	return state
}

// RestartAPIServer has the API server restarted for the record's step, once.
func (n *care) RestartAPIServer(record *cluster.Record) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ordered, n.orderedBy = record.Step.Number, record
}

// Run watches and restarts the control plane until ctx ends.
func (n *care) Run(ctx context.Context, serving func() platform.Serving) {
	var beside sync.WaitGroup
	defer beside.Wait()
	beside.Go(func() { n.pod.StandIn(ctx, n.address, serving) })
	beside.Go(func() { n.copies.keepTrimming(ctx) })
	var logged string
	for tick := time.Tick(period); ctx.Err() == nil; {
		if err := n.pass(ctx); err != nil && err.Error() != logged {
			logged = err.Error()
			slog.Warn("cannot look after the API server", "cause", err)
		}
		select {
		case <-ctx.Done():
		case <-tick:
		}
	}
}

func (n *care) pass(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	n.mu.Lock()
	m, ordered, due := n.memo, n.ordered, n.ordered != n.taken
	n.mu.Unlock()
	if m == nil {
		return nil
	}
	// This takes no step: every moment that they serve from their caches does harm.
	if err := stop(ctx, m.Rewound, "etcd was restored"); err != nil {
		return err
	}

	pod, err := kubeadm.ReadPod(n.kube.Manifest(kubeadm.APIServer))
	if err != nil {
		n.set(nil, ordered)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	if due {
		if err := n.rewrite(pod); err != nil {
			return err
		}
		if err := stop(ctx, running(kubeadm.APIServer), "its step has come"); err != nil {
			return err
		}
	}
	n.set(look(ctx, pod), ordered)
	return nil
}

func (n *care) set(seen *sighting, taken int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.seen, n.taken = seen, taken
}
