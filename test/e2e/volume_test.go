//go:build cluster

package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/internal/etcd/datadir"
	"quorate.dev/quorate/internal/keeper"
	"quorate.dev/quorate/internal/store"
	"quorate.dev/quorate/test/harness"
)

// testVolume is a small filesystem that keeps its files while it is not mounted.
type testVolume struct {
	t *testing.T
	// home is where it always is, and at where a node has it.
	home, at string
}

func newTestVolume(t *testing.T, at, size string) testVolume {
	t.Helper()
	v := testVolume{t, at + ".volume", at}
	harness.Check(t, errors.Join(os.MkdirAll(v.home, 0o700), os.MkdirAll(at, 0o700)))
	harness.Check(t, unix.Mount("tmpfs", v.home, "tmpfs", 0, "mode=0700,size="+size))
	harness.Check(t, unix.Mount("", v.home, "", unix.MS_PRIVATE, ""))
	v.mount()
	return v
}

func (v testVolume) mount()   { harness.Check(v.t, unix.Mount(v.home, v.at, "", unix.MS_BIND, "")) }
func (v testVolume) unmount() { harness.Check(v.t, unix.Unmount(v.at, unix.MNT_DETACH)) }

// fill leaves so many bytes free.
func (v testVolume) fill(leave int64) (empty func()) {
	v.t.Helper()
	hog, err := os.CreateTemp(v.home, "hog")
	harness.Check(v.t, err)
	defer hog.Close()
	harness.Eventually(v.t, "the disk is filled", func() error {
		free, err := store.FreeBytes(v.home)
		if err != nil || free <= leave {
			return err
		}
		return unix.Fallocate(int(hog.Fd()), 0, 0, free-leave)
	})
	return func() { harness.Check(v.t, os.Remove(hog.Name())) }
}

// coverReadOnly makes a directory read-only under the processes that use it.
func coverReadOnly(t *testing.T, dir string) (uncover func()) {
	t.Helper()
	harness.Check(t, unix.Mount(dir, dir, "", unix.MS_BIND, ""))
	harness.Check(t, unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
	return func() { harness.Check(t, unix.Unmount(dir, unix.MNT_DETACH)) }
}

// voterOnVolume returns three voters, of which one has its data on a volume.
func voterOnVolume(t *testing.T, spec, size string) (*harness.Cluster, *harness.Node, testVolume) {
	t.Helper()
	c := harness.Start(t, 2, spec)
	n := c.NewNode()
	n.DataDir = c.Path("data")
	v := newTestVolume(t, n.DataDir, size)
	n.Start()
	c.Join(n)
	c.WaitVoters(c.Nodes()...)
	return c, n, v
}

// tearLog ends the log in the middle of a record, as a write to a full disk does.
func tearLog(t *testing.T, n *harness.Node) {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(datadir.WAL(n.DataDir), "*.wal"))
	log, err := os.ReadFile(files[len(files)-1])
	harness.Check(t, err)
	end := (len(strings.TrimRight(string(log), "\x00")) + 7) &^ 7
	f, err := os.OpenFile(files[len(files)-1], os.O_WRONLY, 0)
	harness.Check(t, err)
	_, err = f.WriteAt([]byte("\x00\x10\x00\x00\x00\x00\x00\x00torn"), int64(end)) // The first 4 of 4096 bytes.
	harness.Check(t, errors.Join(err, f.Close()))
}

// keepsSeat fails if the node's member is replaced in a time that would suffice.
func keepsSeat(t *testing.T, asked, n *harness.Node, before harness.Status, reason string) {
	t.Helper()
	harness.Consistently(t, 13*time.Second, n.Name+" keeps its seat", func() error {
		if s := asked.Status(); s.Member(n.Name).ID != before.Member(n.Name).ID || s.Condition(v1alpha1.Degraded).Reason != reason {
			return fmt.Errorf("%v", s)
		}
		return nil
	})
}

// waitSaid is waitDegradedFor that ends early if the member has been removed.
func waitSaid(t *testing.T, n *harness.Node, before harness.Status, reason string) harness.Status {
	t.Helper()
	return n.WaitStatus("status reports "+reason, func(s harness.Status) bool {
		if s.Member(n.Name).ID != before.Member(n.Name).ID {
			t.Fatalf("the member was removed: %v", s)
		}
		return s.Condition(v1alpha1.Degraded).Reason == reason
	})
}

func TestFullDiskWaitsForRoom(t *testing.T) {
	t.Parallel()
	c, n, v := voterOnVolume(t, "voters: 3\nrepair: {replaceAfter: 10s}", "400m")
	voters := c.Nodes()
	c.Grow(1)
	before, w := c.WaitVoters(voters...), c.Write()

	n.PowerOff()
	tearLog(t, n)
	// etcd would make room for the repair by removing the file that it keeps ready.
	ready, _ := filepath.Glob(filepath.Join(datadir.WAL(n.DataDir), "*.tmp"))
	for _, file := range ready {
		harness.Check(t, os.Remove(file))
	}
	empty := v.fill(16 << 20)
	n.Start()
	mentions(t, waitSaid(t, n, before, "DiskFull").Member(n.Name).Message, n.DataDir, "waits for room", "128 MiB")
	keepsSeat(t, voters[0], n, before, "DiskFull")
	mentions(t, n.Log(harness.Etcd), "failed to repair WAL")

	empty()
	sameMembers(t, before, c.WaitVoters(voters...))
	w.Verify()
}

func TestReadOnlyDiskDuringARoll(t *testing.T) {
	t.Parallel()
	c, n, _ := voterOnVolume(t, "", "400m")
	before, w := c.Status(), c.Write()
	uncover := coverReadOnly(t, n.DataDir)
	n.Must("apply", "-f", c.Spec("etcd: {quota: 1Gi}"), "--no-wait")
	mentions(t, waitSaid(t, n, before, "DiskReadOnly").Member(n.Name).Message, n.DataDir)

	uncover()
	after := c.WaitVoters(c.Nodes()...)
	sameMembers(t, before, after)
	if after.FailedRevision != nil || after.Member(n.Name).Revision != 2 {
		t.Errorf("the disk's fault was held against the revision: %v", after)
	}
	w.Verify()
}

func TestMissingVolumeIsWaitedFor(t *testing.T) {
	t.Parallel()
	c, n, v := voterOnVolume(t, "", "600m")
	before, w := c.Status(), c.Write()
	boot := func(meanwhile func()) {
		n.PowerOff()
		meanwhile()
		n.Start()
	}

	boot(v.unmount)
	s := waitSaid(t, n, before, "VolumeMissing")
	mentions(t, s.Member(n.Name).Message, "(tmpfs) at "+n.DataDir, "not mounted")
	mentions(t, s.Next, "quorate accept-disk")
	if entries, _ := os.ReadDir(n.DataDir); len(entries) > 0 {
		t.Errorf("the mount point holds %v", entries)
	}
	v.mount()
	sameMembers(t, before, c.WaitVoters(c.Nodes()...))

	// It goes from under a running etcd.
	v.unmount()
	waitSaid(t, n, before, "VolumeMissing")
	v.mount()
	sameMembers(t, before, c.WaitVoters(c.Nodes()...))
	refused(t, n.Run("accept-disk", "--yes"), "waits for no volume")

	// The same volume with nothing on it has lost the data.
	boot(func() { harness.Check(t, os.RemoveAll(datadir.Member(n.DataDir))) })
	before = waitRebuilt(t, c, n, before)

	boot(v.unmount)
	waitSaid(t, n, before, "VolumeMissing")
	mentions(t, n.Must("accept-disk", "--dry-run"), "is not mounted")
	n.Must("accept-disk", "--yes")
	waitRebuilt(t, c, n, before)
	w.Verify()
}

func TestSpareWaitsForTheVolumeThatItJoinedWith(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, "voters: 1")
	n := c.NewNode()
	n.DataDir = c.Path("data")
	v := newTestVolume(t, n.DataDir, "400m")
	n.Start()
	c.Join(n)
	n.WaitKeeper(cluster.KeeperIdle)

	n.PowerOff()
	v.unmount()
	n.Start()
	waitDegradedFor(n, "VolumeMissing")
	n.Must("apply", "-f", c.Spec("voters: 2"), "--no-wait")
	waitNext(n, n.Name+" cannot join", "is not mounted")
	v.mount()
	c.WaitVoters(c.Nodes()...)
	if data := datadir.Inspect(v.home); data.Kind != cluster.LogData {
		t.Errorf("the volume holds %+v", data)
	}
}

func TestDataMovedToAVolumeLeavesACopyThatIsNeverStarted(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, "")
	n, before := c.Node("n1"), c.Status()
	n.PowerOff()
	c.Copy(n.DataDir, c.Path("copy"))
	v := newTestVolume(t, n.DataDir, "400m")
	c.Copy(c.Path("copy"), n.DataDir)
	n.Start()
	c.WaitVoters(n)
	setKey(t, n, "key", "only on the volume")

	n.PowerOff()
	v.unmount()
	n.Start()
	waitSaid(t, n, before, "VolumeMissing")
	v.mount()
	holdsKey(t, "only on the volume", n)
}

func TestReleasedKeeperDoesNotLoseAMemberToAMissingVolume(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 2, "")
	n := c.NewNode()
	n.DataDir, n.Binary = c.Path("data"), harness.Release(t)
	v := newTestVolume(t, n.DataDir, "400m")
	n.Start()
	c.Join(n)
	n.Stop()
	n.Binary = ""
	n.Start()
	before := c.WaitVoters(c.Nodes()...)
	harness.Eventually(t, "the agent notes the volume", func() error {
		_, err := os.Stat(filepath.Join(n.Dir.Keeper(), "volume.json"))
		return err
	})

	v.unmount()
	waitSaid(t, n, before, "VolumeMissing")
	n.Kill(harness.Etcd)
	harness.Eventually(t, "a new keeper waits", func() error {
		if k := n.Keeper(); k.Waits.Fault != cluster.VolumeMissing {
			return fmt.Errorf("%+v", k)
		}
		return nil
	})
	v.mount()
	sameMembers(t, before, c.WaitVoters(c.Nodes()...))
}

// snapshotsEarly has the leader send a member that trails its whole database.
const snapshotsEarly = `etcd: {extraArgs: {snapshot-count: "5", snapshot-catchup-entries: "5"}}`

func TestRebuildChecksForRoom(t *testing.T) {
	t.Parallel()
	c, n, v := voterOnVolume(t, snapshotsEarly, "600m")
	putBallast(t, c.Client(), 16, 512<<10, newKey)
	before := c.Status()
	labelData(t, n)
	n.PowerOff()
	n.DamageLog()
	empty := v.fill(68 << 20)
	n.Start()

	s := n.WaitStatus("status has the figures", func(s harness.Status) bool { return strings.Contains(s.Member(n.Name).Message, "old data and archives") })
	mentions(t, s.Member(n.Name).Message, "MiB of free disk", "a database of", "there is 68 MiB", n.DataDir)
	if s.Condition(v1alpha1.Degraded).Reason != "NoRoomToJoin" || s.Member(n.Name).Role != v1alpha1.Spare {
		t.Errorf("want a spare that waits for room: %v", s)
	}
	empty()
	waitRebuilt(t, c, n, before)
	waitArchived(t, n)
}

func TestJoinOnAReadOnlyDisk(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, "")
	n := c.NewNode()
	n.DataDir = c.Path("data")
	harness.Check(t, os.Mkdir(n.DataDir, 0o700))
	n.Start()
	uncover := coverReadOnly(t, n.DataDir)
	w := c.Write()
	c.GoJoin(n)
	mentions(t, waitDegradedFor(c.Node("n1"), "DiskReadOnly").Member(n.Name).Message, n.DataDir)
	w.Progress()
	uncover()
	c.WaitVoters(c.Nodes()...)
	w.Verify()
}

func TestDefragmentationOnADiskThatHasGone(t *testing.T) {
	t.Parallel()
	c, n, v := voterOnVolume(t, "", "400m")
	before, w := c.Status(), c.Write()
	uncover := coverReadOnly(t, n.DataDir)
	n.Run("defrag").Fails(1, "read-only")
	uncover()
	sameMembers(t, before, c.WaitVoters(c.Nodes()...))

	v.unmount()
	waitSaid(t, n, before, "VolumeMissing")
	n.Must("defrag", "--no-wait")
	waitNext(n, "due to be defragmented", "is not mounted")
	v.mount()
	sameMembers(t, before, c.WaitVoters(c.Nodes()...))
	w.Verify()
}

func TestVoterWithNoRoomForTheLeadersDatabase(t *testing.T) {
	t.Parallel()
	c, n, v := voterOnVolume(t, snapshotsEarly, "400m")
	before := c.Status()
	n.PowerOff()
	putBallast(t, c.Node("n1").Client(), 32, 512<<10, newKey)
	// A leader that has restarted holds no older entries than its last snapshot.
	for _, other := range harness.Without(c.Nodes(), n) {
		other.Kill(harness.Etcd)
		setKey(t, other, "key", "it is back")
	}
	empty := v.fill(10 << 20)
	n.Start()
	mentions(t, waitSaid(t, n, before, "DiskFull").Member(n.Name).Message, "the leader's database")
	empty()
	sameMembers(t, before, c.WaitVoters(c.Nodes()...))
}

func TestEtcdIsRestartedWithoutAStateDirectory(t *testing.T) {
	t.Parallel()
	for fault, spoil := range map[string]func(testVolume) (mend func()){
		"read-only file system":   func(v testVolume) func() { return coverReadOnly(v.t, v.at) },
		"no space left on device": func(v testVolume) func() { return v.fill(0) },
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			n := c.NewNode()
			n.DataDir = c.Path("data")
			v := newTestVolume(t, string(n.Dir), "400m")
			n.Start()
			c.Init(n)
			before := c.WaitVoters(n)
			setKey(t, n, "key", "kept")
			// restarted kills a process, and waits for another etcd. The status file cannot tell.
			restarted := func(pid func(cluster.KeeperStatus) int) {
				old, err := keeper.ReadStatus(n.Dir)
				harness.Check(t, err)
				harness.Check(t, unix.Kill(pid(*old), unix.SIGKILL))
				harness.Eventually(t, "another etcd serves", func() error {
					if k, err := keeper.ReadStatus(n.Dir); k == nil || k.State != cluster.KeeperRunning || k.EtcdPID == old.EtcdPID {
						return errors.Join(err, fmt.Errorf("the keeper says %+v", k))
					}
					return nil
				})
				holdsKey(t, "kept", n)
				mentions(t, waitDegradedFor(n, "StateUnwritable").Member(n.Name).Message, fault)
			}

			mend := spoil(v)
			restarted(func(k cluster.KeeperStatus) int { return k.EtcdPID })
			restarted(func(k cluster.KeeperStatus) int { return k.PID })
			mend()
			sameMembers(t, before, c.WaitVoters(n))
		})
	}
}
