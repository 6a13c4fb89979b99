//go:build cluster

// Package systemd adopts and releases an etcd that a real systemd runs.
package systemd

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"quorate.dev/quorate/test/harness"
	"quorate.dev/quorate/test/legacy"
	"quorate.dev/quorate/test/stock"
)

func TestMain(m *testing.M) { harness.Main(m) }

const unit = `[Unit]
DefaultDependencies=no
[Service]
Type=notify
User=etcd
WorkingDirectory=%s
EnvironmentFile=%[1]s/etcd.env
ExecStart=%s
Restart=always
RestartSec=100ms
StandardOutput=append:%[1]s/etcd.log
`

// newGroup returns a control group that is removed when the test ends.
func newGroup(t *testing.T) *os.File {
	t.Helper()
	root := "/sys/fs/cgroup"
	if _, err := os.Stat(root + "/unified"); err == nil {
		root += "/unified"
	}
	dir, err := os.MkdirTemp(root, "quorate-test-")
	harness.Check(t, err)
	group, err := os.Open(dir)
	harness.Check(t, err)
	t.Cleanup(func() {
		_ = group.Close()
		var dirs []string
		_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
		for _, path := range slices.Backward(dirs) {
			harness.Eventually(t, "the control group is empty", func() error { return os.Remove(path) })
		}
	})
	return group
}

// underSystemd starts the member as the unit etcd.service, set up as Debian's is.
func underSystemd(t *testing.T, c *legacy.Cluster, group *os.File) legacy.Style {
	t.Helper()
	return func(m *legacy.Member) *exec.Cmd {
		variables := slices.DeleteFunc(legacy.Variables(m).Env, func(entry string) bool { return !strings.HasPrefix(entry, "ETCD_") })
		c.File("host-n1/etcd.env", strings.Join(variables, "\n"))
		c.Copy(c.Binary, c.Path("etcd"))
		c.File("host-n1/etcd.service", fmt.Sprintf(unit, m.Home, c.Path("etcd")))
		c.Sandbox.Run(c.Command("chown", "-R", "900:900", m.Home)).OK()
		harness.Check(t, os.Chown(m.KeyFile(), 0, 0))
		harness.Check(t, os.Chmod(c.Dir, 0o755))
		boot, err := filepath.Abs("boot.sh")
		harness.Check(t, err)
		cmd := c.Command("unshare", "--pid", "--fork", "--kill-child", "--mount", "--cgroup", "--uts", "--ipc", boot, m.Home)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, UseCgroupFD: true, CgroupFD: int(group.Fd())}
		return cmd
	}
}

func TestAdoptAndReleaseAUnit(t *testing.T) {
	group := newGroup(t)
	c := legacy.New(t, stock.V36, 1)
	m := c.Members[0]
	m.Style = underSystemd(t, c, group)
	m.Launch()
	t.Cleanup(func() { t.Log(m.Process.Output()) })
	m.WaitServing()
	first, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", m.Process.PID()))
	harness.Check(t, err)
	inside := func(args ...string) *exec.Cmd {
		return c.Command("nsenter", append([]string{"-t", strings.TrimSpace(string(first)), "-m", "-p", "-C"}, args...)...)
	}
	// unitRuns checks who systemd runs etcd as; with no user, that it does not.
	unitRuns := func(user string) {
		t.Helper()
		m.WaitServing()
		pid := c.Sandbox.Run(inside("systemctl", "show", "--property=MainPID", "--value", "etcd")).OK()
		if _, command := m.Running(); (pid == "0") != (user == "") || user != "" && strconv.Itoa(int(command.UID)) != user {
			t.Fatalf("the unit's process is %s, and etcd's user %d; want the user %q", pid, command.UID, user)
		}
	}
	// The checkout may lie in a directory that boot.sh has covered.
	c.Copy(harness.Binary(t), c.Path("quorate"))
	c.Spawn(inside(c.Path("quorate"), "agent", "--dir", string(m.Dir), "--name", m.Name, "--address", m.Address.String()))
	harness.Eventually(t, "the agent listens", func() error { _, err := os.Stat(m.Dir.Socket()); return err })
	w := c.Write()

	m.Run("adopt", "--yes", "-f", c.Spec("etcd: {extraArgs: {auth-token: nonsense}}")).Fails(1, "block the systemd unit etcd.service", "put back")
	unitRuns("900")
	m.Must("release", "--yes")

	m.Must("adopt", "--yes")
	c.Sandbox.Run(inside("systemctl", "start", "etcd")).OK()
	unitRuns("")

	m.Must("release", "--yes")
	unitRuns("0")
	c.Sandbox.Run(inside("systemctl", "restart", "etcd")).OK()
	unitRuns("0")
	w.Verify()
}
