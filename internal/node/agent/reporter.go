package agent

import (
	"cmp"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/node/record"
	"quorate.dev/quorate/internal/sys/pace"
	"quorate.dev/quorate/internal/sys/store"
	"quorate.dev/quorate/internal/sys/version"
)

// reporter owns what the node says of itself, and its latest look at the cluster.
type reporter struct {
	*membership
	programs *programs
	// backupStatus is nil unless the node takes the backups.
	backupStatus func() (*v1alpha1.BackupStatus, *v1alpha1.CopyStatus)
	// decided is the coordinator's last round, and turned fires after each.
	decided atomic.Pointer[round]
	turned  pace.Signal
	// reading keeps an older status of the keeper from overtaking a newer.
	reading pace.Mutex

	mu     sync.Mutex
	local  local
	memory statusMemory
}

// local is the part of a node's report that its loops fill in.
type local struct {
	duty    cluster.Duty
	keeper  *cluster.KeeperStatus
	trust   int64
	task    cluster.Task
	hashes  *cluster.HashCheck
	hears   cluster.NodeID
	trouble string
	marks   cluster.Marks

	certificates cluster.CertificateReport
	plaintext    *cluster.PlaintextClients
	// release is the latest step in which the node took on handing its member back.
	release  int64
	handover cluster.Handover
	// change holds a rollback that was asked for with no quorum.
	change                      cluster.ChangeReport
	keeperFrozen, keeperAwaited bool
	// denied is as in cluster.Report.
	denied string
	// caughtUp is set once the agent cannot have forgotten a record that it once held.
	caughtUp bool
}

// update changes what the node reports, and wakes whoever depends on it.
func (t *reporter) update(change func(*local)) {
	t.mu.Lock()
	before := t.local
	change(&t.local)
	same := before == t.local
	t.mu.Unlock()
	if !same {
		t.changed.Notify()
	}
}

func (t *reporter) get() local {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.local
}

// latest returns the observation of the last round, or nil.
func (t *reporter) latest() *cluster.Observation { return cmp.Or(t.decided.Load(), new(round)).obs }

// takeOn makes a disruption part of the node's report before it begins.
func (t *reporter) takeOn(r *round, change func(*local)) error {
	err := record.ErrStale
	t.update(func(l *local) {
		if t.fresh(r) {
			change(l)
			err = nil
		}
	})
	return err
}

// introduce returns the part of a report that needs no cluster.
func (a *agent) introduce() cluster.Report {
	free, _ := a.Disk.FreeBytes(a.dataDir()) // No room is the safe answer.
	r := cluster.Report{Node: a.identity.ID, Name: a.Name, Address: a.Address, Version: version.String(), Level: a.Level, Time: a.Clock.Now().Round(0), FreeDisk: free}
	if s := a.standby.Load(); s != nil {
		r.Standby = s.why
	}
	return r
}

func (t *reporter) report() cluster.Report {
	r := t.reportMember()
	// Last, so that it answers to the record and the trust that the report names.
	r.APIServer = t.care.APIServer(t.replica.Get().Record)
	return r
}

func (t *reporter) reportMember() cluster.Report {
	r := t.introduce()
	r.Acknowledged, r.Leads = t.observer.Acknowledged(), t.operations.Leads()
	r.Backup, r.OwnCopy = t.backupStatus()
	// Under the lock that takeOn holds, so that no report shows a newer record
	// without an action that was taken on the one before.
	t.mu.Lock()
	defer t.mu.Unlock()
	rec, l := t.replica.Get(), t.local
	r.Record, r.Epoch, r.Removed, r.Hears = t.replica.Stored(), rec.Epoch, rec.Removed, l.hears
	r.Duty, r.Keeper, r.Trust, r.Task, r.Hashes, r.Trouble = l.duty, l.keeper, l.trust, l.task, l.hashes, l.trouble
	r.CannotStore, r.ChangeReport, r.Handover, r.MayHaveForgotten = t.replica.CannotStore(), l.change, l.handoverReport(), !l.caughtUp
	r.KeeperFrozen, r.KeeperAwaited, r.Marks = l.keeperFrozen, l.keeperAwaited && !l.keeperAnswers(), l.marks
	r.Denied = l.denied
	if r.Certificates, r.Plaintext = l.certificates, l.plaintext; rec.RotatesSecret() {
		r.Secret = t.pins
	}
	if why := t.noSocket.Load(); why != nil {
		r.Trouble = cmp.Or(r.Trouble, *why)
	}
	r.Running = t.latest() != nil && plan.Running(rec.Record, t.latest())
	r.Fence = t.epochs.Describe(rec.Record)
	r.Prepared, r.Unprepared = t.programs.report(rec.Record)
	return r
}

func (t *reporter) readMarks() {
	marks := store.ReadMarks(t.Disk, t.Dir)
	t.update(func(l *local) { l.marks = marks })
}

// readPlaintext takes in who calls the member without TLS, while its revision lets anyone.
func (t *reporter) readPlaintext() {
	var clients *cluster.PlaintextClients
	if k := t.get().keeper; k != nil && cmp.Or(t.replica.Get().Revision(k.Revision), new(cluster.Revision)).Config.Plaintext.Clients {
		clients, _ = store.Load[cluster.PlaintextClients](t.Disk, t.Dir.PlaintextClients()) // That is said next.
		clients = cmp.Or(clients, &cluster.PlaintextClients{Blind: "the keeper has not said"})
	}
	t.update(func(l *local) {
		if !reflect.DeepEqual(l.plaintext, clients) {
			l.plaintext = clients
		}
	})
}

func (t *reporter) watchKeeper() {
	if err := t.keeper().WatchStatus(t.ctx, t.readKeeper); err != nil {
		t.fail(fmt.Errorf("cannot watch the keeper: %w", err))
	}
}

// readKeeper takes in what the keeper says, as the platform judges it.
func (t *reporter) readKeeper() {
	t.reading.Lock()
	defer t.reading.Unlock()
	status, err := t.keeper().ReadStatus()
	if err != nil {
		slog.Warn("cannot read the keeper's status", "error", err)
	}
	if t.doubtLoss(status); status != nil {
		*status = t.care.Judge(*status)
	}
	var died bool
	t.update(func(l *local) {
		if !reflect.DeepEqual(l.keeper, status) {
			died = err == nil && l.keeper != nil && l.keeper.State == cluster.KeeperRunning && (status == nil || status.PID != l.keeper.PID)
			l.keeper = status
		}
	})
	if rec := t.replica.Get(); died && t.self(rec.Record) != nil && rec.Releasing == "" && (rec.Step == nil || rec.Step.Node != t.identity.ID) {
		t.note(cluster.Event{Kind: "KeeperExited", Node: t.Name, Warning: true, Message: "the keeper on " + t.Name + " has ended, and etcd with it"})
	}
}

// notifyLoop wakes the coordinator when this node's report changes, so that no
// step waits for the next heartbeat.
func (t *reporter) notifyLoop() {
	var told local
	var prepared int
	for range t.changed.Each(t.ctx) {
		now := t.get()
		ready, _ := t.programs.report(t.replica.Get().Record)
		if now == told && len(ready) == prepared {
			continue
		}
		told, prepared = now, len(ready)
		if n := t.replica.Get().Node(now.hears); n != nil && n.ID != t.identity.ID {
			t.wake(*n)
		}
	}
}

// lookAfter returns a round that began after the given time: the deciding loop's,
// if that will do.
func (t *reporter) lookAfter(after time.Time) *round {
	if r := t.decided.Load(); r != nil && r.began.After(after) {
		return r
	}
	return t.look()
}
