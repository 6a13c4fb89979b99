package agent

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"

	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/internal/etcd/datadir"
	"quorate.dev/quorate/internal/keeper"
	"quorate.dev/quorate/internal/pki"
	"quorate.dev/quorate/internal/runner"
	"quorate.dev/quorate/internal/store"
)

// identity is what a node remembers of itself, in or out of a cluster.
type identity struct {
	ID cluster.NodeID `json:"id"`
	// Claim is a secret with which it may use a join token again, if the reply was lost.
	Claim string `json:"claim"`
	// DataDir is the last one that was given, so that a forgotten flag does not
	// look like a lost disk.
	DataDir string `json:"dataDir,omitempty"`
}

// site is how etcd is set up on this node.
type site struct {
	dataDir string
	listen  cluster.Listeners
	// hosts are further names for the node's certificates.
	hosts  []string
	layout pki.Layout
	runner runner.Runner
}

// load reads the node's own files, and changes nothing unless all make sense.
func (a *agent) load(inCluster, founding bool) error {
	stored, err := store.Load[identity](a.Dir.Node())
	if err != nil {
		return err
	}
	orders, err := keeper.ReadOrders(a.Dir)
	switch {
	case err != nil:
		return fmt.Errorf("%w; remove it, and the agent writes it anew", err)
	case stored == nil && inCluster:
		return fmt.Errorf("%s is missing; restore it, or empty %s and join again", a.Dir.Node(), a.Dir)
	case orders != nil && !inCluster && !founding:
		return fmt.Errorf("%s is missing; copy it from another node", a.Dir.Record())
	case stored == nil:
		a.identity = identity{ID: cluster.NodeID(strings.ToLower(rand.Text())), Claim: rand.Text()}
	default:
		a.identity = *stored
	}

	before := cmp.Or(a.identity.DataDir, a.Dir.Path("etcd"))
	dataDir := cmp.Or(a.DataDir, before)
	if inCluster && dataDir != before {
		if err := checkMove(before, dataDir); err != nil {
			return err
		}
	}
	process := runner.NewProcess(a.Dir)
	if err := a.loadSite(dataDir, dataDir != before, process); err != nil {
		return err
	}
	if a.identity.DataDir = dataDir; dataDir == a.Dir.Path("etcd") {
		a.identity.DataDir = "" // The default moves with the state directory.
	}
	if stored == nil || *stored != a.identity {
		if err := store.Save(a.Dir.Node(), a.identity); err != nil {
			return err
		}
	}
	if a.journal, err = store.OpenJournal(a.Dir); err != nil {
		return err
	}
	if !inCluster && a.Kubeadm == "" {
		a.run(func() error {
			if err := process.Warm(); err != nil {
				slog.Warn("cannot pin the built-in etcd", "error", err)
			}
			return nil
		})
	}
	return nil
}

// checkMove refuses a new data directory while the member's data is in the old.
func checkMove(from, to string) error {
	left, err := datadir.HasData(from)
	if err != nil {
		return err
	}
	if arrived, _ := datadir.HasData(to); left && !arrived {
		return fmt.Errorf("this node's data is in %s, not in %s; give the old --data-dir, or stop etcd and move the data first", from, to)
	}
	return nil
}
