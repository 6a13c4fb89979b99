package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/pace"
	"quorate.dev/quorate/internal/sys/store"
)

func (a *agent) rollbackRoutes(s *rpc.Server) {
	rpc.Merge.Handle(s, inCluster(a, (*clusterNode).merge))
	rpc.CoordinateMerge.Handle(s, inCluster(a, (*clusterNode).coordinateMerge))
	rpc.RollBack.Handle(s, inCluster(a, (*clusterNode).rollBack))
}

// rollbacks does a node's part in going back to a revision without a quorum.
type rollbacks struct {
	*membership
	reporter    *reporter
	programs    *programs
	coordinator *coordinator
	// interrupt is set while a running etcd may be stopped for it.
	interrupt atomic.Bool
}

// rollbackFile lies with the keeper's files, which go when the node leaves.
func rollbackFile(dir store.Dir) string { return dir.Path("keeper", "rollback.json") }

// rollBack begins a rollback here. The other agents learn of it from this node's report.
func (t *rollbacks) rollBack(ctx context.Context, req rpc.RollBackRequest) (reply rpc.RollBackReply, err error) {
	r := t.look()
	p, err := plan.JudgeRollback(r.rec.Record, r.obs, req.To, req.By)
	if _, notNow := errors.AsType[plan.NotNowError](err); notNow {
		return reply, rpc.TryAgain(err)
	} else if errors.Is(err, plan.ErrUseQuorum) {
		return reply, nil
	} else if err != nil {
		return reply, err
	}
	reply.Plan = &p
	if err := t.coordinator.checkWayBack(ctx, *r.rec.Revision(p.Rollback.To)); err != nil || req.DryRun {
		return reply, err
	}
	t.holdRollback(&p.Rollback)
	rpc.Wake.DoAll(ctx, t.agents, answering(r), rpc.None{})
	return reply, nil
}

func answering(r *round) (addresses []cluster.Address) {
	for _, s := range r.obs.Nodes {
		if s.Agent != nil {
			addresses = append(addresses, s.Agent.Address)
		}
	}
	return addresses
}

func (t *rollbacks) heldRollback() *cluster.Rollback { return t.reporter.get().change.Rollback }

func (t *rollbacks) loadRollback() {
	r, err := store.Load[cluster.Rollback](t.Disk, rollbackFile(t.Dir))
	if err != nil {
		slog.Warn("learning of any rollback from the other nodes instead", "error", err)
	}
	t.takeRollback(r)
}

// takeRollback reports whether r is news.
func (t *rollbacks) takeRollback(r *cluster.Rollback) (news bool) {
	t.reporter.update(func(l *local) {
		held := l.change.Rollback
		if news = r != nil && (r.After(held) || held.Cluster != r.Cluster); news {
			l.change = cluster.ChangeReport{Rollback: r}
		}
	})
	return news
}

// holdRollback follows a rollback from now on, also if it cannot be stored.
func (t *rollbacks) holdRollback(r *cluster.Rollback) {
	if !t.takeRollback(r) {
		return
	}
	if err := store.Save(t.Disk, rollbackFile(t.Dir), t.heldRollback()); err != nil {
		slog.Warn("cannot store the rollback", "error", err)
	}
	t.note(cluster.Event{Kind: "RollbackBegun", Node: t.Name, Warning: true,
		Message: fmt.Sprintf("%s goes back to revision %d without waiting for a quorum, as %s decided", t.Name, r.To, r.By)})
}

// rollbackLoop does this node's part in a rollback, after each round.
func (t *rollbacks) rollbackLoop() {
	for wake := t.reporter.turned.Next(); pace.Await(t.ctx, wake, t.Clock.UntilBeat(heartbeat)); {
		wake = t.reporter.turned.Next()
		r := t.reporter.decided.Load()
		if r == nil {
			continue
		}
		turn := plan.TurnInRollback(r.rec.Record, r.obs)
		t.holdRollback(turn.Rollback)
		held := t.heldRollback()
		if now := turn.Interrupt && held != nil; t.interrupt.Swap(now) != now {
			t.changed.Notify()
		}
		if held == nil || t.dropRollback(held) {
			continue
		}
		if to := r.rec.Revision(held.To); to != nil && !t.programs.pinned(to.Number) && !t.programs.prepare(*to) {
			pace.Sleep(t.ctx, retry)
		}
		if turn.Record && !held.After(turn.Rollback) && t.fresh(r) {
			t.recordRollback(held)
		}
	}
}

// dropRollback forgets a rollback once neither this member nor another node has a use for it.
func (t *rollbacks) dropRollback(r *cluster.Rollback) (dropped bool) {
	t.reporter.update(func(l *local) {
		rec := t.replica.Get().Record
		dropped = l.change.Rollback == r && !plan.Current(rec, r) && !plan.Overrides(rec, r, l.duty.Revision) && !plan.Overrides(rec, r, l.duty.Fallback)
		if dropped {
			l.change = cluster.ChangeReport{}
		}
	})
	if !dropped {
		return false
	}
	if err := t.Disk.Remove(rollbackFile(t.Dir)); err != nil {
		slog.Warn("cannot remove a rollback that is over", "error", err)
	}
	return true
}

// recordRollback makes one attempt. A later one must rest on a new round, or it could
// undo a change that has come since.
func (t *rollbacks) recordRollback(r *cluster.Rollback) {
	ctx, cancel := context.WithTimeout(t.ctx, time.Minute)
	defer cancel()
	_, err := t.coordinator.forward(ctx, plan.Request{By: r.By, Rollback: &plan.Rollback{To: r.To}}, true)
	refused := ""
	if err != nil && !rpc.Unavailable(err) {
		refused = err.Error()
	}
	t.reporter.update(func(l *local) { l.change.RollbackRefused = refused })
	if refused != "" {
		pace.Sleep(t.ctx, retry)
	}
}

// rolledBack returns a duty with the rollback's revision in place of those it leaves.
func (t *rollbacks) rolledBack(rec *cluster.Record, duty cluster.Duty) cluster.Duty {
	r := t.heldRollback()
	switch {
	case r == nil || t.programs.unprepared(r.To) != "": // A bad etcd is better than none.
	case plan.Overrides(rec, r, duty.Revision):
		duty.Revision, duty.Fallback = r.To, 0
	case plan.Overrides(rec, r, duty.Fallback):
		duty.Fallback = r.To
	}
	return duty
}

// hastenRollback stops an etcd that runs, but serves no one, on a revision that a
// rollback leaves. The orders' program alone would wait for its next start.
func (t *rollbacks) hastenRollback(rec *cluster.Record, n *cluster.Node, orders *cluster.Orders) {
	r := t.heldRollback()
	if r == nil || orders.Etcd.Revision != r.To {
		return
	}
	// A pod keeps its image until its turn in the roll, or all would be replaced at once.
	if recorded, ready := t.programs.program(n.Revision); ready && plan.Overrides(rec, r, n.Revision) {
		orders.Etcd.Image = recorded.Image
	}
	k := t.reporter.get().keeper
	if k == nil || k.Reverted != nil && k.Reverted.Revision == r.To { // It would not try that again.
		return
	}
	if t.interrupt.Load() && k.EtcdPID != 0 && plan.Overrides(rec, r, k.Revision) {
		orders.Stop = fmt.Sprintf("it goes back to revision %d", r.To)
	}
}
