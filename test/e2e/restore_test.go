package e2e_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/internal/etcd/datadir"
	"quorate.dev/quorate/test/harness"
)

// setKey writes a key through a node, and returns the revision that it made.
func setKey(t *testing.T, n *harness.Node, key, value string) (revision int64) {
	t.Helper()
	harness.Eventually(t, "a put succeeds", func() error {
		r, err := n.Client().Put(t.Context(), key, value)
		if err == nil {
			revision = r.Header.Revision
		}
		return err
	})
	return revision
}

// holdsKey ends the test unless a key has the value on each node; "" is none.
func holdsKey(t *testing.T, key, want string, nodes ...*harness.Node) {
	t.Helper()
	for _, n := range nodes {
		if got := n.Must("etcdctl", "get", key, "--print-value-only", "--command-timeout=60s", "--endpoints", n.Address.ClientURL()); got != want {
			t.Fatalf("on %s, %s is %q; want %q", n, key, got, want)
		}
	}
}

func TestRestoreBeneathWatchers(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, "")
	nodes, before := c.Nodes(), c.Status()
	setKey(t, nodes[0], "key", "backed up")
	location := nodes[1].Must("backup", "create", "--to", c.Path("backups"))
	served := setKey(t, nodes[0], "key", "lost")
	watch := nodes[2].Client().Watch(t.Context(), "key", clientv3.WithRev(served+1))

	// Nothing below may stop a member.
	pid := nodes[0].PID(harness.Etcd)
	mentions(t, nodes[0].Must("restore", location, "--dry-run"), "every later write is lost", "n1, n2, n3")
	nodes[0].Run("restore", location).Fails(2, "--yes")
	nodes[0].Run("recover", "--yes").Fails(1, "a quorum serves")
	nodes[0].Run("restore", c.Path("backups"), "--to-time", "2001-01-01T00:00:00Z", "--yes").Fails(1, "outside every window")
	nodes[0].Run("restore", c.Path("backups"), "--to-time", "2001-01-01 00:00", "--yes").Fails(2, "zone")
	nodes[0].Run("restore", location, "--unpack-files", c.Path("files"), "--yes").Fails(1, "no host files")
	c.Copy(location, c.Path("cut"))
	harness.Check(t, os.Truncate(c.Path("cut", "snapshot.db.zst"), 100))
	nodes[0].Run("restore", c.Path("cut"), "--yes").Fails(1, "truncated")
	if nodes[0].PID(harness.Etcd) != pid || !c.Status().Settled() {
		t.Fatal("a restore that was refused disturbed the cluster")
	}

	// The agents' spec wins over the snapshot's, and a pause holds nothing up.
	nodes[0].Must("apply", "-f", c.Spec("paused: true"))
	nodes[2].Must("restore", location, "--yes")
	after := nodes[0].Status()
	if !after.HasVoters(nodes...) || after.Epoch != 2 || after.ClusterID == before.ClusterID || !strings.Contains(after.Next, "paused") {
		t.Fatalf("after the restore:\n%s", after)
	}
	holdsKey(t, "key", "backed up", nodes...)
	if revision := setKey(t, nodes[0], "other", ""); revision <= served {
		t.Errorf("the revision went back from %d to %d", served, revision)
	}
	if r := <-watch; !errors.Is(r.Err(), rpctypes.ErrCompacted) {
		t.Errorf("a watch from before the restore got %+v, want it told to start over", r)
	}
	for _, n := range nodes {
		archives, err := datadir.Archives(n.DataDir)
		if err != nil || len(archives) != 1 || datadir.Inspect(archives[0]).Cluster.String() != before.ClusterID {
			t.Errorf("%s kept %v, %v; want its old data", n, archives, err)
		}
		if _, err := os.Stat(filepath.Join(n.DataDir, "staging")); err == nil {
			t.Errorf("%s kept staged data", n)
		}
	}
}

func TestRecoverAndTheOldMajorityReturns(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, "")
	survivor := c.Leader()
	gone := harness.Without(c.Nodes(), survivor)
	for _, n := range gone {
		n.PowerOff()
	}
	survivor.WaitStatus("the quorum is lost", func(s harness.Status) bool { return strings.Contains(s.Next, "quorate recover") })
	mentions(t, survivor.Must("recover", "--dry-run"), "chose "+survivor.Name, "log ends at term", gone[0].Name+": unreachable", "writes may be lost")
	mentions(t, survivor.Must("recover", "--yes"), "epoch 2", gone[0].Name, gone[1].Name)
	setKey(t, survivor, "key", "of the new epoch")
	survivor.Run("recover", "--yes").Fails(1, "a quorum serves")

	c.Start(gone...)
	if s := c.WaitVoters(c.Nodes()...); s.Epoch != 2 {
		t.Fatalf("the old majority did not rejoin:\n%s", s)
	}
	holdsKey(t, "key", "of the new epoch", gone...)
}
