package e2e_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"filippo.io/age"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/test/support/harness"
)

// holdUp starts a restore that waits, with the fence set, until the node is thawed.
func holdUp(t *testing.T, n *harness.Node, args ...string) *harness.Process {
	t.Helper()
	n.Freeze(harness.Keeper)
	restore := n.Go(append([]string{"restore", "--yes"}, args...)...)
	harness.Eventually(t, "the member is told to stop", func() error {
		orders, err := os.ReadFile(n.Dir.Orders())
		if !strings.Contains(string(orders), "--abort") {
			return errors.Join(err, fmt.Errorf("the restore says %q", restore.Output()))
		}
		return nil
	})
	return restore
}

func TestHostFilesAreUnpackedOnlyAfterTheCommit(t *testing.T) {
	t.Parallel()
	identity, err := age.GenerateX25519Identity()
	harness.Check(t, err)
	c := harness.New(t)
	n, file, key := c.Add(1)[0], c.File("host/ca.key", "backed up"), c.File("key.txt", identity.String())
	c.Init(n, "-f", c.Spec(fmt.Sprintf("backup: {destination: %q, recipients: [%s], include: [%q]}", c.Path("backups"), identity.Recipient(), file)))
	source := []string{n.Must("backup", "create"), "--identity", key, "--unpack-files"}
	c.File("host/ca.key", "in use")
	holds := func(want string, files int) {
		t.Helper()
		got, err := os.ReadFile(file)
		if all, _ := os.ReadDir(filepath.Dir(file)); err != nil || string(got) != want || len(all) != files {
			t.Fatalf("the file holds %q, %v, among %v; want %q", got, err, all, want)
		}
	}

	restore := holdUp(t, n, append(source, "/")...)
	restore.Signal(syscall.SIGKILL)
	restore.Wait()
	n.Must("restore", "--abort")
	n.Thaw()
	holds("in use", 1)
	c.WaitVoters(n)

	pid := n.PID(harness.Etcd)
	n.Run(append([]string{"restore", "--yes"}, append(source, key+"/beneath")...)...).Fails(1, "not a directory")
	if n.PID(harness.Etcd) != pid {
		t.Error("etcd was stopped for files that could not be unpacked")
	}
	n.Must(append([]string{"restore", "--yes"}, append(source, "/")...)...)
	holds("backed up", 2)
	harness.Eventually(t, "the operation says what a killed command leaves undone", func() error {
		if list := n.Must("operations"); !strings.Contains(list, "--unpack-files /`") {
			return errors.New(list)
		}
		return nil
	})

	// A script must not take a backup without its files for a whole one.
	harness.Check(t, os.Remove(file))
	n.Run("backup", "create").Fails(1, "the backup lacks "+file)
	n.Run("backup", "create", "--to", c.Path("elsewhere")).Fails(1, "the snapshot included, is in "+c.Path("elsewhere"))
	n.Must("backup", "verify", c.Path("elsewhere"), "--identity", key)
}

func TestRestoreOutlastsItsTerminal(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, "")
	n := c.Any()
	setKey(t, n, "key", "backed up")
	location := n.Must("backup", "create", "--to", c.Path("backups"))
	setKey(t, n, "key", "newer")
	for _, signal := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM} {
		restore := holdUp(t, n, location)
		restore.Signal(signal)
		harness.Eventually(t, "the restore is being undone", func() error {
			fence, err := os.ReadFile(n.Dir.Path("fence.json"))
			if err == nil && restore.Running() && !strings.Contains(string(fence), `"abort`) {
				return fmt.Errorf("the fence is %s", fence)
			}
			return nil
		})
		n.Thaw()
		restore.Wait().Fails(1, "interrupted", "aborted")
		c.WaitVoters(n)
		holdsKey(t, "newer", n)
		if _, err := os.Stat(filepath.Join(n.DataDir, "staging")); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%v left staged data: %v", signal, err)
		}
	}

	// The reader leaves as the members stop.
	c.Run(c.Command("sh", "-c", `"$0" restore "$1" --yes --dir "$2" <&- 2>&1 | grep -q "stopping etcd"`, harness.Binary(t), location, string(n.Dir))).OK()
	if s := n.Status(); s.Epoch != 2 {
		t.Fatalf("the restore ended with its reader:\n%s", s)
	}
	holdsKey(t, "backed up", n)
}

func TestDamagedFenceAndSwitch(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, "")
	n := c.Any()
	location := n.Must("backup", "create", "--to", c.Path("backups"))
	setKey(t, n, "key", "newer")
	powerCut := func(contents string, names ...string) {
		n.PowerOff()
		for _, name := range names {
			harness.Check(t, os.WriteFile(n.Dir.Path(name), []byte(contents), 0o600))
		}
		n.Start()
	}
	staysFenced := func() {
		n.WaitKeeper(cluster.KeeperIdle)
		n.WaitStatus("it is fenced", func(s harness.Status) bool { return strings.Contains(s.Next, "--abort") })
	}

	// No restore is under way, so nothing may hold etcd down.
	powerCut("", "fence.json", "switch.json")
	c.WaitVoters(n)

	restore := holdUp(t, n, location)
	restore.Signal(syscall.SIGKILL)
	restore.Wait()
	powerCut("\x00\x00\x00", "fence.json")
	staysFenced()
	n.Must("restore", "--abort")
	c.WaitVoters(n)
	holdsKey(t, "newer", n)

	// The switch is cut off with the old data archived and the new in its place.
	obstacle := filepath.Join(n.DataDir, "archive")
	harness.Check(t, os.Symlink(c.File("obstacle", ""), obstacle))
	n.Run("restore", location, "--yes").Fails(1, "finishes the switch once that is mended")
	// If it is given up, here for damage, the fence no longer ends by itself.
	harness.Check(t, os.WriteFile(n.Dir.Path("switch.json"), []byte("{"), 0o600))
	n.WaitStatus("the fence waits for a person", func(s harness.Status) bool { return strings.Contains(s.Next, "if it was interrupted") })
	n.Run("restore", location, "--yes").Fails(1, "finishes the switch once that is mended")
	n.PowerOff()
	harness.Check(t, os.Remove(obstacle))
	archive := filepath.Join(obstacle, "000001-20260101T000000Z-superseded")
	harness.Check(t, os.MkdirAll(archive, 0o700))
	harness.Check(t, os.Rename(n.DataDir+"/member", archive+"/member"))
	harness.Check(t, os.Rename(n.DataDir+"/staging/next-epoch/new/member", n.DataDir+"/member"))
	powerCut(`{"format":1,"data":{"dataD`, "switch.json")
	staysFenced()
	n.Must("recover", "--yes")
	holdsKey(t, "newer", n)
}
