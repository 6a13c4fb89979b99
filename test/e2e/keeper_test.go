package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/etcd/datadir"
	"quorate.dev/quorate/internal/sys/store"
	"quorate.dev/quorate/test/support/harness"
)

// waitDegradedFor waits until a node's status is Degraded for a reason, and returns it.
func waitDegradedFor(n *harness.Node, reason string) harness.Status {
	return n.WaitStatus("status reports "+reason, func(s harness.Status) bool { return s.Condition(v1alpha1.Degraded).Reason == reason })
}

// diesAtNewLog returns a spec whose etcd, on a node that doom starts, is killed each time
// that it has made a log in place of the labelled one, as by the kernel for memory. doom
// returns after that many deaths, with the most crashes in a row that the keeper has
// counted: the count begins anew if the member is replaced meanwhile.
func diesAtNewLog(t *testing.T, c *harness.Cluster) (spec string, doom func(n *harness.Node, times int) (crashes int)) {
	t.Helper()
	etcd, deaths := c.Path("etcd"), c.Path("deaths")
	harness.Check(t, errors.Join(os.Symlink(harness.Binary(t), etcd), os.Mkdir(deaths, 0o700)))
	// etcd judges --auth-token after it has made its log, and before it takes part in raft.
	// It runs in its keeper's directory, beside that one's status.
	binary := program(t, c, "mortal", fmt.Sprintf(`#!/bin/sh
for arg; do case $arg in --data-dir=*) data=${arg#*=};; esac; done
for due in "$data"/due-*; do
	[ -e "$due" ] && [ ! -e "$data/member/%[3]s" ] || break
	%[1]q "$@" --auth-token=nonsense 2>/dev/null
	[ ! -d "$data/member/wal" ] || { cp status.json %[2]q/"${due##*/}"; rm "$due"; }
	kill -KILL $$
done
exec %[1]q "$@"
`, etcd, deaths, dataLabel))
	return "etcd: {binary: " + binary + "}", func(n *harness.Node, times int) (crashes int) {
		due := func(dir string, i int) string { return filepath.Join(dir, fmt.Sprint("due-", i)) }
		for i := range times {
			harness.Check(t, os.WriteFile(due(n.DataDir, i), nil, 0o600))
		}
		n.Start()
		for i := range times {
			waitForFile(t, due(n.DataDir, i), false)
			status, err := store.Load[cluster.KeeperStatus](store.OS, due(deaths, i))
			harness.Check(t, err)
			crashes = max(crashes, status.Crashes)
		}
		return crashes
	}
}

func TestLogsThatNeverServedPushOutNoArchive(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	spec, doom := diesAtNewLog(t, c)
	nodes := c.Add(3)
	c.Init(nodes[0], "-f", c.Spec(spec))
	c.Join(nodes[1:]...)
	c.WaitVoters(nodes...)
	survivor, holder, other := c.Node("n1"), c.Node("n2"), c.Node("n3")
	survivor.PowerOff()
	setKey(t, holder, "key", "the survivor never had it")
	labelData(t, holder)
	holder.PowerOff()
	other.PowerOff()
	survivor.Start()
	waitNext(survivor, "quorate recover")
	survivor.Must("recover", "--yes")

	if crashes := doom(holder, 2*datadir.KeptArchives); crashes < 2 {
		t.Errorf("the retries do not back off: the keeper counted %d crashes in a row", crashes)
	}
	other.Start()
	c.WaitVoters(c.Nodes()...)
	if archives, _ := datadir.OS.Archives(holder.DataDir); len(archives) != 1 || !isLabelled(archives[0]) {
		t.Errorf("want only the archive that holds the write, got %v", archives)
	}
}

func TestAPageOfUnknownTypeIsDamage(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, "")
	before, n := c.Status(), c.Follower()
	n.PowerOff()
	db, err := os.ReadFile(datadir.Database(n.DataDir))
	harness.Check(t, err)
	// A page begins with its number, in eight bytes, and its type. The first two are the meta pages.
	for page := 2 * os.Getpagesize(); page < len(db); page += os.Getpagesize() {
		db[page+8] = 0x6d
	}
	harness.Check(t, os.WriteFile(datadir.Database(n.DataDir), db, 0o600))
	n.Start()
	waitRebuilt(t, c, n, before)
	mentions(t, n.Log(harness.Etcd), "unexpected type/flags")
}

func TestAKeeperThatDiesLeavesAnEvent(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, "")
	n := c.Node("n1")
	n.Must("restart")
	if slices.ContainsFunc(n.Events(), func(e cluster.Event) bool { return e.Kind == "KeeperExited" }) {
		t.Error("a planned restart is taken for the keeper's death")
	}
	n.Kill(harness.Keeper)
	c.WaitVoters(n)
	eventIndex(t, n.Events(), "KeeperExited", n)
}

func TestFrozenKeeperOfADeadEtcdIsReplaced(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, "")
	n, before := c.Node("n1"), c.Status()
	serves := noRestart(t, n)
	n.Freeze(harness.Keeper)
	mentions(t, waitDegradedFor(n, "KeeperFrozen").Member(n.Name).Message, "keeper is frozen")
	serves()

	n.Kill(harness.Etcd)
	sameMembers(t, before, c.WaitVoters(n))
	eventIndex(t, n.Events(), "KeeperReplaced", n)
}

func TestFrozenKeeperIsReplacedOnlyIfTheQuorumHolds(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, "")
	before, n := c.Status(), c.Follower()
	off := harness.Without(c.Nodes(), n, c.Leader())[0]
	off.PowerOff()
	frozen, serves := n.PID(harness.Keeper), noRestart(t, n)
	n.Freeze(harness.Keeper)
	n.WaitStatus("status names the keeper", func(s harness.Status) bool { return strings.Contains(s.Member(n.Name).Message, "keeper is frozen") })
	harness.Consistently(t, 7*time.Second, "the keeper stays", func() error {
		if n.PID(harness.Keeper) != frozen {
			return errors.New("it was replaced")
		}
		return nil
	})
	serves()

	off.Start()
	w := c.Write()
	sameMembers(t, before, c.WaitVoters(c.Nodes()...))
	if n.PID(harness.Keeper) == frozen {
		t.Error("the frozen keeper is still there")
	}
	w.Verify()
}

func TestThawedKeeperTakesNoRestartThatWouldCostTheQuorum(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, "")
	n := c.Follower()
	off := harness.Without(c.Nodes(), n, c.Leader())[0]
	run, serves := n.Keeper().Run, noRestart(t, n)
	awaitOrders := func(what string, restart bool) {
		harness.Eventually(t, what, func() error {
			orders, err := store.Load[cluster.Orders](store.OS, n.Dir.Orders())
			if err == nil && (orders.Run != run) != restart {
				err = fmt.Errorf("they are for run %d, and etcd's is %d", orders.Run, run)
			}
			return err
		})
	}
	n.Freeze(harness.Keeper)
	n.Must("restart", n.Name, "--no-wait")
	awaitOrders("the restart is ordered", true)
	off.PowerOff()
	awaitOrders("the order is withdrawn", false)
	n.Thaw()
	waitNext(n, off.Name+" is down")
	serves()

	off.Start()
	n.Must("wait")
	if n.Keeper().Run == run {
		t.Error("the restart was forgotten")
	}
}

func TestReleasedKeeperIsReplacedAtItsNextRestart(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	n := c.NewNode()
	n.Binary = harness.Release(t)
	n.Start()
	c.Init(n)
	before, old, serves := c.WaitVoters(n), n.PID(harness.Keeper), noRestart(t, n)

	n.Stop()
	n.Binary = ""
	n.Start()
	c.WaitVoters(n)
	harness.Eventually(t, "the agent notes the volume for the keeper", func() error {
		_, err := os.Stat(filepath.Join(n.Dir.Keeper(), "volume.json"))
		return err
	})
	serves()
	n.Kill(harness.Etcd)
	c.WaitVoters(n)
	if n.PID(harness.Keeper) != old {
		t.Fatal("the keeper was replaced before a restart step")
	}

	n.Must("restart")
	sameMembers(t, before, c.WaitVoters(n))
	current := n.Keeper()
	if current.PID == old || current.Level != cluster.CurrentLevel {
		t.Fatalf("after a restart the keeper says %+v", current)
	}
	n.Must("restart")
	if n.PID(harness.Keeper) != current.PID {
		t.Error("a keeper that is up to date was replaced")
	}
}

func TestKeepersOwnFilesAreSpoilt(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, "")
	n, before := c.Node("n1"), c.Status()
	setKey(t, n, "key", "kept")
	files := []string{"status.json", "status.lock", "memory.json", "volume.json"}
	for _, spoil := range []func(path string) error{
		os.Remove,
		func(path string) error { return os.WriteFile(path, nil, 0o600) },
		func(path string) error { return os.WriteFile(path, []byte("\x00damage"), 0o600) },
	} {
		n.PowerOff()
		for _, file := range files {
			harness.Check(t, spoil(filepath.Join(n.Dir.Keeper(), file)))
		}
		n.Start()
		harness.Eventually(t, "etcd serves", func() error {
			if _, err := n.Client().Get(c.Context(), "key"); err != nil {
				return err
			}
			note, _ := os.ReadFile(filepath.Join(n.Dir.Keeper(), "volume.json"))
			if !slices.Contains(note, '{') {
				return fmt.Errorf("the note of the volume holds %q", note)
			}
			return nil
		})
		sameMembers(t, before, c.WaitVoters(n))
	}

	serves := noRestart(t, n)
	harness.Check(t, os.Remove(filepath.Join(n.Dir.Keeper(), "status.lock")))
	harness.Eventually(t, "the status lock is back", func() error {
		_, err := os.Stat(filepath.Join(n.Dir.Keeper(), "status.lock"))
		return err
	})
	serves()
	holdsKey(t, "kept", n)
}
