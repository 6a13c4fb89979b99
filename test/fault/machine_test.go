//go:build cluster

package fault

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"

	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/test/harness"
)

const (
	// hub is the address of the tests and their clients, which no partition cuts off.
	hub      = "10.88.0.1"
	diskSize = 2 << 30
)

// machine is a node with a network namespace and a disk of its own.
type machine struct {
	*harness.Node
	t       *testing.T
	sandbox *harness.Sandbox
	// client speaks to this machine's member alone.
	client *clientv3.Client
}

// newMachines returns machines on one bridge, whose agents run.
func newMachines(t *testing.T, c *harness.Cluster, count int) []*machine {
	t.Helper()
	run := func(stdin string, args ...string) {
		cmd := c.Command(args[0], args[1:]...)
		cmd.Stdin = strings.NewReader(stdin)
		c.Run(cmd).OK()
	}
	run("link set lo up\nlink add br0 address 02:00:00:88:00:01 type bridge\naddr add "+hub+"/24 dev br0\nlink set br0 up\n", "ip", "-batch", "-")
	t.Cleanup(func() { run("", "ip", "link", "del", "br0") })

	machines := make([]*machine, count)
	for i := range machines {
		name, host := fmt.Sprint("n", i+1), fmt.Sprint("10.88.0.", 11+i)
		namespace, disk := c.File(name+".net", ""), c.Path(name)
		run("", "unshare", "--net="+namespace, "true")
		run(fmt.Sprintf("link add %s type veth peer name eth0 netns %s\nlink set %[1]s master br0 up\n", name, namespace), "ip", "-batch", "-")
		t.Cleanup(func() { run("", "ip", "link", "del", name) })
		harness.Check(t, os.Mkdir(disk, 0o700))
		harness.Check(t, unix.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("mode=0700,size=", diskSize)))

		m := &machine{Node: c.NodeAt(name, cluster.Address{Host: host, Port: 2379}, disk), t: t, sandbox: c.Sandbox}
		m.Launcher = []string{"nsenter", "--net=" + namespace}
		m.inside("link set lo up\naddr add "+host+"/24 dev eth0\nlink set eth0 up\n", "ip", "-batch", "-")
		machines[i] = m
	}
	c.Start(c.Nodes()...)
	return machines
}

// inside runs a command in the machine's network namespace.
func (m *machine) inside(stdin string, args ...string) {
	m.t.Helper()
	cmd := m.sandbox.Command(m.Launcher[0], append(m.Launcher[1:], args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	m.sandbox.Run(cmd).OK()
}

// drop has nftables drop the packets that match, on their way in and out, until
// the returned function is called.
func (m *machine) drop(in, out string) (heal func()) {
	m.t.Helper()
	m.inside(fmt.Sprintf(`table ip fault {
		chain in { type filter hook input priority 0; iif eth0 ip saddr != %[1]s %[2]s drop; }
		chain out { type filter hook output priority 0; oif eth0 ip daddr != %[1]s %[3]s drop; }
	}`, hub, in, out), "nft", "-f", "-")
	return func() { m.inside("delete table ip fault", "nft", "-f", "-") }
}

// fillDisk leaves no room on the disk until the returned function is called.
func (m *machine) fillDisk() (heal func()) {
	m.t.Helper()
	resize := func(size uint64) error {
		return unix.Mount("", string(m.Dir), "", unix.MS_REMOUNT, fmt.Sprint("size=", size))
	}
	// Shrinking fails if something was written since the disk was measured.
	harness.Eventually(m.t, m.Name+"'s disk is full", func() error {
		var disk unix.Statfs_t
		if err := unix.Statfs(string(m.Dir), &disk); err != nil {
			return err
		}
		return resize((disk.Blocks - disk.Bfree) * uint64(disk.Bsize))
	})
	return func() { harness.Check(m.t, resize(diskSize)) }
}

// signal reports whether the program ran, and so got the signal.
func (m *machine) signal(program harness.Program, signal unix.Signal) bool {
	m.t.Helper()
	pid := m.PID(program)
	if pid == 0 {
		return false
	}
	err := unix.Kill(pid, signal)
	if !errors.Is(err, unix.ESRCH) {
		harness.Check(m.t, err)
	}
	return err == nil
}
