package agent

import (
	"log/slog"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
)

// These count looks at the keeper, which are a second apart.
const (
	// frozenLooks make a keeper frozen, and fatalLooks let a live etcd end with it.
	frozenLooks = 5
	fatalLooks  = 10
	// awaitedLooks is how long a keeper that is absent is expected.
	awaitedLooks = 30
)

// keeperWatch supervises the keeper. The platform starts another once one has ended.
type keeperWatch struct {
	*membership
	reporter *reporter
}

func (t *keeperWatch) run() {
	var noted cluster.KeeperStatus
	// absent counts the looks since a keeper last answered for the node's member.
	for absent := 1; ; absent++ {
		t.reporter.readPlaintext()
		still, now := t.platform.LookAtKeeper(), t.reporter.get()
		if now.keeperAnswers() {
			absent = 0
		}
		status, ends := now.keeper, still >= frozenLooks && t.mayEndKeeper(still)
		t.reporter.update(func(l *local) { l.keeperFrozen, l.keeperAwaited = still >= frozenLooks && !ends, absent < awaitedLooks })
		switch {
		case ends:
			t.replaceKeeper("it was frozen")
		case still >= frozenLooks:
			t.withdrawRestart()
		case status == nil || status.Level.OrFirst() > cluster.FirstLevel:
		case status.Waits.Fault != "" && status.EtcdPID == 0:
			t.replaceKeeper("it is of an older quorate, and took a fault of the disk for lost data")
		case status.State == cluster.KeeperRunning && *status != noted:
			// It notes no volume itself, and the next boot may be without one.
			if t.keeper().RememberVolume(t.dataDir(), status.Member) == nil {
				noted = *status
			}
		}
		if !t.Clock.Beat(t.ctx, heartbeat) {
			return
		}
	}
}

// mayEndKeeper reports whether etcd, which dies with its frozen keeper, may go.
func (t *keeperWatch) mayEndKeeper(still int) bool {
	// The data alone does not tell, since it may have vanished from under a running etcd.
	if !t.Disk.InUse(t.dataDir()) && !t.platform.EtcdListens(t.Address) {
		return true
	}
	if still < fatalLooks {
		return false
	}
	if orders, _ := t.keeper().ReadOrders(); orders != nil && (orders.Stop != "" || orders.Member == 0 && orders.Found == "") {
		return true
	}
	rec, latest := t.replica.Get().Record, t.reporter.latest()
	return latest != nil && t.Clock.Since(latest.At) < plan.FreshFor(rec, latest) && plan.MayEndKeeper(rec, latest)
}

// withdrawRestart has the keeper's orders follow the record again, if the planner says so.
func (t *keeperWatch) withdrawRestart() {
	if r := t.reporter.decided.Load(); r != nil && plan.WithdrawsRestart(r.rec.Record, r.obs) {
		t.reporter.update(func(l *local) { l.duty = plan.Duty(t.self(r.rec.Record), cluster.Duty{}) })
	}
}

func (t *keeperWatch) replaceKeeper(why string) {
	if err := t.platform.KillKeeper(); err != nil {
		slog.Warn("cannot end the keeper", "error", err)
		return
	}
	t.note(cluster.Event{Kind: "KeeperReplaced", Node: t.Name, Message: "replaced the keeper on " + t.Name + ": " + why, Warning: true})
}

func (l *local) keeperAnswers() bool {
	return l.duty.Member == 0 || l.keeper != nil && l.keeper.Member == l.duty.Member
}

// doubtLoss keeps a keeper of the first level from having its member removed for
// a disk that is full, read-only or not mounted.
func (a *agent) doubtLoss(status *cluster.KeeperStatus) {
	if status == nil || !status.Lost || status.Level.OrFirst() > cluster.FirstLevel {
		return
	}
	dataDir := a.dataDir()
	wait := a.keeper().MissingVolume(dataDir)
	if wait.Fault == "" && status.Crashes > 0 && status.EtcdPID == 0 {
		wait = a.keeper().DiskTrouble(dataDir)
	}
	if wait.Fault != "" {
		status.Lost, status.Waits, status.Reason = false, wait, wait.Message
	}
}
