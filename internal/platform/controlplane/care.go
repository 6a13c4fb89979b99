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

	mu     sync.Mutex
	record *cluster.Record
	memo   *memo
	// state is nil when the node has no API server.
	state *cluster.APIServer
	// ordered is the latest step that asked for a restart, and taken the latest that got one.
	ordered, taken int64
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
		n.mu.Lock()
		original := n.memo.Servers
		n.mu.Unlock()
		state := n.look(context.Background(), pod, record, original)
		n.mu.Lock()
		defer n.mu.Unlock()
		n.state = cmp.Or(n.state, state)
	})
	return nil
}

func (n *care) follow(record *cluster.Record) (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.memo == nil {
		if n.memo, err = store.Load[memo](store.OS, n.memoPath()); err != nil {
			slog.Warn("forgetting what was known of the control plane", "cause", err)
		}
	}
	next := memo{Cluster: record.Epoch.Cluster, Bundle: fmt.Sprintf("%x", sha256.Sum256(pki.TrustBundle(record.Trust)))}
	if old := n.memo; old != nil && old.Cluster == next.Cluster && old.Bundle == next.Bundle {
		n.record = record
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
	if err := n.remember(next); err != nil {
		return err
	}
	n.record = record
	return nil
}

func (n *care) remember(m memo) error {
	if err := store.Save(store.OS, n.memoPath(), m); err != nil {
		return err
	}
	n.memo = &m
	return nil
}

// APIServer returns the state of the API server, or nil if the node has none.
func (n *care) APIServer() *cluster.APIServer {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.state == nil || n.record == nil {
		return nil
	}
	state := *n.state
	if slices.ContainsFunc(n.memo.Mistrusting, foreign.Process.Alive) {
		state.Stale = "it reads etcd's CAs only at a start"
	}
	state.Step, state.Ready = n.ordered, state.Ready && n.ordered == n.taken
	return &state
}

// RestartAPIServer has the API server restarted for a step, once.
func (n *care) RestartAPIServer(step int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ordered = step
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
	record, m, ordered, due := n.record, n.memo, n.ordered, n.ordered != n.taken
	n.mu.Unlock()
	if record == nil {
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
		if err := n.rewrite(pod, record); err != nil {
			return err
		}
		if err := stop(ctx, running(kubeadm.APIServer), "its step has come"); err != nil {
			return err
		}
	}
	n.set(n.look(ctx, pod, record, m.Servers), ordered)
	return nil
}

func (n *care) set(state *cluster.APIServer, taken int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.state, n.taken = state, taken
}
