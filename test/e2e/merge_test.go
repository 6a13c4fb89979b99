package e2e_test

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/test/support/harness"
	"quorate.dev/quorate/test/support/stock"
)

// quickTimers spare a lone member most of the election that it waits out at each start.
const quickTimers = "heartbeat: 10ms, electionTimeout: 100ms"

// keyboard returns a terminal on which text was typed.
func keyboard(t *testing.T, text string) *os.File {
	t.Helper()
	keys, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	harness.Check(t, err)
	t.Cleanup(func() { _ = keys.Close() })
	harness.Check(t, unix.IoctlSetPointerInt(int(keys.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keys.Fd()), unix.TIOCGPTN)
	harness.Check(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	harness.Check(t, err)
	t.Cleanup(func() { _ = terminal.Close() })
	_, err = keys.WriteString(text)
	harness.Check(t, err)
	return terminal
}

// typing runs a command whose standard input is a terminal, on which text was typed.
func typing(t *testing.T, c *harness.Cluster, n *harness.Node, text string, args ...string) harness.Result {
	t.Helper()
	cmd := n.Command(args...)
	cmd.Stdin = keyboard(t, text)
	return c.Run(cmd)
}

func specInForce(n *harness.Node) v1alpha1.Spec { return harness.JSON[v1alpha1.Etcd](n, "spec").Spec }

func TestApplyAsksBeforeItTakesAway(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	n := c.Add(1)[0]
	installed := program(t, c, "etcd", fmt.Sprintf("#!/bin/sh\nexec %q \"$@\"\n", stock.Etcd(t, stock.V36)))
	c.Init(n, "-f", c.Spec("etcd: {"+quickTimers+", quota: 8Gi, binary: "+installed+", extraArgs: {auto-compaction-retention: 1h}}"))
	backups := c.Spec("backup: {destination: " + c.Path("backups") + ", schedule: '@every 1h'}")

	untouched := noRestart(t, n)
	typing(t, c, n, "\n", "apply", "-f", backups).Fails(1, "etcd goes from 3.6", "quota shrinks from 8Gi to 2Gi", "--merge", "nothing was changed")
	mentions(t, n.Must("apply", "-f", backups, "--dry-run"), "etcd goes from 3.6", "quota shrinks")

	// A package manager has upgraded the original meanwhile. The merge does not ask for that.
	program(t, c, "etcd", fmt.Sprintf("#!/bin/sh\nexec %q \"$@\"\n", stock.Etcd(t, stock.V37)))
	typing(t, c, n, "\n", "apply", "--merge", "-f", backups).OK()
	if s := specInForce(n); s.Etcd.QuotaBytes() != 8<<30 || s.Etcd.ExtraArgs["auto-compaction-retention"] != "1h" || s.Backup.Schedule == "" {
		t.Errorf("the merge left %+v", s)
	}
	typing(t, c, n, "n\n", "apply", "--merge", "-f", c.Spec("backup: null")).Fails(1, "backups to "+c.Path("backups")+" end")
	typing(t, c, n, "n\n", "apply", "--merge", "-f", c.Spec("etcd: {binary: "+installed+"}")).Fails(1, "etcd goes from 3.6")
	typing(t, c, n, "y\n", "apply", "--merge", "-f", c.Spec("backup: {keep: 5}")).OK()
	typing(t, c, n, "n\n", "apply", "--merge", "--yes", "-f", c.Spec("backup: {keep: 4}")).OK()
	wantHistory(t, n, "current")
	untouched()

	// A script is warned, and goes on.
	result := n.Run("apply", "--merge", "-f", c.Spec("etcd: {quota: 1Gi}"))
	result.OK()
	mentions(t, result.Stderr, "warning: the quota shrinks from 8Gi to 1Gi")
	allRun(t, c, 2, "--quota-backend-bytes=1073741824")
	allRunRelease(t, c, stock.V36)
}

func TestMergesAtOnceLoseNothing(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, txnOps(200))
	var merges []*harness.Process
	for i, change := range []string{
		"etcd: {quota: 3Gi}", "etcd: {extraArgs: {max-wals: 7}}", "logLevel: warn", "defrag: {minPercent: 60}", "repair: {replaceAfter: 9m}", "voters: 3",
	} {
		merges = append(merges, c.Nodes()[i%3].Go("apply", "--merge", "-f", c.Spec(change)))
	}
	for _, merge := range merges {
		merge.Wait().OK()
	}
	allRun(t, c, 3, "--max-wals=7")
	mentions(t, c.Leader().Must("spec"), "quota: 3Gi", `max-txn-ops: "200"`, "logLevel: warn", "minPercent: 60", "replaceAfter: 9m", "voters: 3")
}

func TestSettingsThatNoClientCouldUseAreRefused(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, "etcd: {"+quickTimers+"}")
	n := c.Any()
	suites := func(list string) string {
		return c.Spec("etcd: {" + quickTimers + ", extraArgs: {cipher-suites: '" + list + "'}}")
	}
	const forRSA = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
	n.Run("apply", "-f", suites(forRSA+",TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384")).Fails(1, "cipher-suites", "ECDSA", "RSA keys")
	n.Run("apply", "-f", suites("ECDHE-ECDSA-AES128-GCM-SHA256")).Fails(1, "cipher-suites", "OpenSSL")
	n.Run("apply", "-f", c.Spec("kubernetes: {etcdServers: All}")).Fails(1, "etcdServers", "Local or AllVoters")
	wantHistory(t, n, "current")
	n.Must("apply", "-f", suites(forRSA+",TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"))
}
