package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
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

// killAtNewLog kills a node's etcd each time that it has made a log in place of
// the labelled one, as the kernel would for memory. It returns the most crashes in a row
// that the keeper has counted: the count begins anew if the member is replaced meanwhile.
func killAtNewLog(t *testing.T, n *harness.Node, times int) (crashes int) {
	t.Helper()
	for killed, deadline := 0, time.Now().Add(harness.Patience); times > 0; time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			t.Fatalf("etcd makes no new log on %s, whose keeper says %+v", n, n.Keeper())
		}
		k := n.Keeper()
		crashes = max(crashes, k.Crashes)
		if pid := k.EtcdPID; pid != 0 && pid != killed && !isLabelled(n.DataDir) && datadir.OS.InUse(n.DataDir) {
			if _, err := os.Stat(datadir.WAL(n.DataDir)); err == nil && syscall.Kill(pid, syscall.SIGKILL) == nil {
				killed, times = pid, times-1
			}
		}
	}
	return crashes
}

func TestLogsThatNeverServedPushOutNoArchive(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, "")
	survivor, holder, other := c.Node("n1"), c.Node("n2"), c.Node("n3")
	survivor.PowerOff()
	setKey(t, holder, "key", "the survivor never had it")
	labelData(t, holder)
	holder.PowerOff()
	other.PowerOff()
	survivor.Start()
	waitNext(survivor, "quorate recover")
	survivor.Must("recover", "--yes")

	holder.Start()
	if crashes := killAtNewLog(t, holder, 2*datadir.KeptArchives); crashes < 2 {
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
