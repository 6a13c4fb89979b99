package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/etcd"
	"quorate.dev/quorate/internal/node/record"
	"quorate.dev/quorate/internal/pki"
	"quorate.dev/quorate/internal/platform"
)

const (
	callTimeout = 3 * time.Second
	passTimeout = time.Second
	// compactTimeout bounds one wait for a compaction, which goes on regardless.
	compactTimeout = 8 * time.Second
)

// act takes an action, unless the round that called for it is out of date.
func (t *coordinator) act(r *round, d plan.Decision) error {
	a := d.Action
	switch a.Kind {
	case plan.Restart:
		return t.reporter.takeOn(r, func(l *local) { l.duty = a.Duty })
	case plan.HandBack:
		return t.reporter.takeOn(r, func(l *local) { l.release = r.rec.Step.Number })
	case plan.Defragment:
		return t.beginTask(r, (*etcd.Client).Defragment)
	case plan.Snapshot:
		return t.beginTask(r, func(c *etcd.Client, ctx context.Context) error { return t.saveSnapshot(ctx, c, r.rec.Step) })
	case plan.RestartAPIServer:
		return t.reporter.takeOn(r, func(*local) { t.care.RestartAPIServer(r.rec.Record) })
	case plan.Relaunch:
		t.note(cluster.Event{Kind: "MemberRelaunched", Node: t.Name, Message: d.Says})
		return t.platform.Stop(t.ctx) // The next keeper starts etcd on the new address.
	case plan.MakeSecret:
		if !t.fresh(r) {
			return record.ErrStale
		}
		return t.holdNext(pki.NewNextSecret(r.rec.Secret))
	case plan.RenewCA:
		_, err := t.coordinate(t.ctx, plan.Request{By: "quorate, as the CA nears its end,", RotateCA: &plan.RotateCA{}})
		return err
	default:
	}
	if !t.fresh(r) {
		return record.ErrStale
	}
	if a.Kind != plan.MoveLeader || !t.passLead(r.rec.Record, a) {
		if err := call(t.ctx, r.rec.Record, t.observer.Member(*r.rec.Node(a.Via)), a); err != nil {
			return err
		}
	}
	switch a.Kind {
	case plan.Nudge:
		return nil
	case plan.MoveLeader:
		to := r.rec.NodeOf(a.Member)
		t.loops.Go(func() { t.wake(*to) })
		fallthrough
	case plan.Disarm, plan.EnableDowngrade, plan.CancelDowngrade:
		t.loops.Go(func() { t.note(cluster.Event{Kind: eventKinds[a.Kind], Message: d.Says}) })
	default:
	}
	defer t.changed.Notify()
	if d.Record == nil {
		return nil
	}
	t.turn.Lock()
	defer t.turn.Unlock()
	w, err := t.writer(r)
	if err != nil {
		return err
	}
	return w.Write(t.ctx, d.Record)
}

// passLead reports whether it has moved leadership in the way that drops no write.
func (t *coordinator) passLead(rec *cluster.Record, a *plan.Action) bool {
	ctx, cancel := context.WithTimeout(t.ctx, rec.Stretch(passTimeout))
	defer cancel()
	leader := rec.Node(a.Via)
	err := t.care.PassLead(ctx, platform.Succession{
		Client: t.observer.Member(*leader), Heir: a.Member, Stretch: rec.Stretch, TLS: t.platform.Layout().TLSFiles,
		LeaderURL: leader.Address.PeerURL(), HeirURL: rec.NodeOf(a.Member).Address.PeerURL(),
	})
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		slog.Info("leaving the move of leadership to etcd", "error", err)
	}
	return err == nil
}

// eventKinds names the actions that leave no trace in the record.
var eventKinds = map[plan.ActionKind]string{
	plan.MoveLeader: "LeaderMoved", plan.Disarm: "AlarmDisarmed",
	plan.EnableDowngrade: "DowngradeEnabled", plan.CancelDowngrade: "DowngradeCancelled",
}

func call(ctx context.Context, rec *cluster.Record, c *etcd.Client, a *plan.Action) error {
	timeout := callTimeout
	if a.Kind == plan.Compact {
		timeout = compactTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, rec.Stretch(timeout))
	defer cancel()
	slog.Debug("calling etcd", "action", a.Kind, "member", a.Member, "peerURL", a.PeerURL)
	switch a.Kind {
	case plan.AddLearner:
		return c.AddLearner(ctx, a.PeerURL)
	case plan.PromoteLearner:
		return c.Promote(ctx, a.Member)
	case plan.RemoveMember:
		return c.Remove(ctx, a.Member)
	case plan.UpdatePeerURL:
		return c.UpdatePeerURL(ctx, a.Member, a.PeerURL)
	case plan.MoveLeader:
		return c.MoveLeader(ctx, a.Member)
	case plan.Compact:
		return c.Compact(ctx, a.StoreRevision)
	case plan.Disarm:
		return c.Disarm(ctx, a.Alarm)
	case plan.EnableDowngrade:
		return c.EnableDowngrade(ctx, a.Version)
	case plan.CancelDowngrade:
		return c.CancelDowngrade(ctx)
	case plan.Nudge:
		return c.Nudge(ctx)
	case plan.Restart, plan.HandBack, plan.Defragment, plan.Snapshot, plan.RestartAPIServer, plan.Relaunch, plan.RenewCA, plan.MakeSecret:
		// act takes these. With no default here, the linter finds an action that nothing takes.
	}
	return fmt.Errorf("action %q: %w", a.Kind, errors.ErrUnsupported)
}
