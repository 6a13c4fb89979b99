package agent

import (
	"context"
	"errors"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/node/observe"
	"quorate.dev/quorate/internal/node/record"
	"quorate.dev/quorate/internal/pki"
	"quorate.dev/quorate/internal/sys/store"
)

// clusterNode is the agent for as long as its node belongs to a cluster. Each part
// owns its state, and is given the parts that it needs.
type clusterNode struct {
	*membership
	*reporter
	*programs
	*coordinator
	*reconciler
	*rollbacks
	*backups
	*issuer
}

// enter makes an idle node part of the cluster whose record is given. The
// caller holds a.entering.
func (a *agent) enter(secrets pki.Secrets, sealed []byte) error {
	rec, err := pki.Open(secrets, sealed)
	if err != nil {
		return err
	}
	if err := a.makeWay(secrets, rec.Epoch); err != nil {
		return err
	}
	if err := record.Install(a.Disk, a.Dir, secrets, sealed); err != nil {
		return err
	}
	return a.runInCluster(secrets, record.Copy{Record: rec, Sealed: sealed})
}

func (a *agent) runInCluster(secrets pki.Secrets, held record.Copy) error {
	m, err := a.newMembership(secrets, held)
	if err != nil {
		return err
	}
	orders, err := a.keeper().ReadOrders()
	if err != nil && !store.Damaged(err) {
		return err
	}
	t := &clusterNode{membership: m, programs: &programs{membership: m, tried: map[int64]attempt{}}}
	t.reporter = &reporter{membership: m, programs: t.programs}
	t.backups = newBackups(m, t.reporter, t.programs)
	t.issuer = &issuer{membership: m, reporter: t.reporter}
	t.coordinator = &coordinator{membership: m, reporter: t.reporter, backups: t.backups, issuer: t.issuer}
	t.rollbacks = &rollbacks{membership: m, reporter: t.reporter, programs: t.programs, coordinator: t.coordinator}
	t.reconciler = &reconciler{membership: m, reporter: t.reporter, programs: t.programs, rollbacks: t.rollbacks}
	t.claims = a.watchClaim(secrets, held.Record)
	if t.handover, m.care, err = a.platform.Attend(a.node()); err != nil {
		return err
	}
	t.backupStatus, t.local = t.service.Status, local{duty: dutyOf(orders), handover: t.handover.Attempt(), keeperAwaited: true}
	if n := t.self(held.Record); n != nil && n.Unmanaged {
		// A takeover must not overtake the import of a joiner's newer etcd.
		t.local.handover.Busy = "its agent has yet to look at its etcd"
	}
	m.observer = observe.New(m.ctx, observe.Config{Agents: m.agents, Members: m.members, Clock: a.Clock, Self: t.reporter.report, Revived: a.changed.Notify})
	m.epochs = t.newEpochs()
	if t.readKeeper(); orders == nil {
		t.update(func(l *local) { l.duty = plan.LostDuty(held.Record, t.self(held.Record), l.keeper) })
	}
	if t.self(held.Record) != nil {
		// A probe without valid certificates would be logged by etcd as a rejected
		// connection. The reconciler reports a failure.
		_, _ = issue(t.wanted(held.Record), a.Clock.Now())
	}
	a.current.Store(t)
	a.run(t.serve)
	a.changed.Notify()
	return nil
}

func (a *agent) newMembership(secrets pki.Secrets, held record.Copy) (_ *membership, err error) {
	m := &membership{agent: a, pins: secrets.Report()}
	if m.credential, err = pki.NewNodeCredential(secrets, a.identity.ID); err != nil {
		return nil, err
	}
	if m.replica, err = record.NewReplica(a.Disk, a.Dir, secrets, held, a.changed.Notify); err != nil {
		return nil, err
	}
	m.replica.Yields = m.yields
	m.ctx, m.end = context.WithCancel(a.life)
	m.agents, m.members = a.Network.Agents(m.credential), a.Network.Members(a.platform.Layout().TLSFiles)
	return m, nil
}

// serve runs the node's loops until the agent ends or the node leaves.
func (t *clusterNode) serve() error {
	defer t.members.Close()
	defer t.agents.Close()
	t.loops.Go(func() { t.prepareLoop(func() cluster.Duty { return t.get().duty }) })
	err := t.consult()
	if err == nil && t.self(t.replica.Get().Record) != nil {
		t.loadRollback()
		watch := &keeperWatch{t.membership, t.reporter}
		for _, loop := range []func(){
			watch.run, t.reconcileLoop, t.rollbackLoop, t.watchKeeper, t.notifyLoop, t.journalLoop, t.hashLoop, t.podLoop, t.fenceLoop, t.serveMetrics,
			t.patrolLoop, t.issuedLoop, t.spreadLoop, t.roleLoop, func() { t.care.Run(t.ctx, t.serving) },
		} {
			t.loops.Go(loop)
		}
		err = t.decideLoop()
	}
	t.end()
	t.loops.Wait()
	t.service.Close()
	switch {
	case t.life.Err() != nil:
		return nil
	case err != nil:
		// A clone must not go on running its original's member.
		return errors.Join(err, t.platform.Stop(t.life))
	}
	return t.leave()
}
