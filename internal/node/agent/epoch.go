package agent

import (
	"context"
	"fmt"
	"log/slog"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/node/epoch"
	"quorate.dev/quorate/internal/pki"
	"quorate.dev/quorate/internal/rpc"
)

// newEpochs returns the node's part in restores and recoveries.
func (t *clusterNode) newEpochs() *epoch.Node {
	return epoch.NewNode(epoch.Host{
		Files: t.epochFiles(), Replica: t.replica, Agents: t.agents,
		DataDir: t.dataDir, Report: t.reporter.report, Etcd: t.scratchEtcd, Changed: t.changed.Notify,
		Observe: func() (*cluster.Record, *cluster.Observation) {
			r := t.look()
			return r.rec.Record, r.obs
		},
		Note: func(e cluster.Event) {
			e.Node = t.Name
			t.note(e)
		},
	})
}

// fenceLoop keeps the node from staying stopped for an attempt that is over.
func (t *membership) fenceLoop() {
	for t.Clock.Beat(t.ctx, heartbeat) {
		if err := t.epochs.Review(); err != nil {
			slog.Warn("cannot end a restore or recovery", "error", err)
		}
	}
}

func (a *agent) epochRoutes(s *rpc.Server) {
	rpc.Survey.Handle(s, viaEpochs(a, (*epoch.Node).Survey))
	rpc.SetFence.Handle(s, viaEpochs(a, (*epoch.Node).SetFence))
	rpc.LiftFence.Handle(s, viaEpochs(a, (*epoch.Node).LiftFence))
	rpc.FoundEpoch.Handle(s, viaEpochs(a, (*epoch.Node).FoundEpoch))
	rpc.Foresee.Handle(s, viaEpochs(a, (*epoch.Node).Foresee))
	rpc.FenceAll.Handle(s, viaEpochs(a, (*epoch.Node).FenceAll))
	rpc.BeginEpoch.Handle(s, viaEpochs(a, (*epoch.Node).BeginEpoch))
	rpc.LiftAll.Handle(s, viaEpochs(a, (*epoch.Node).LiftAll))
	rpc.ForeseeBlank.Handle(s, a.foreseeBlank)
	rpc.RestoreBlank.Handle(s, a.restoreBlank)
}

func viaEpochs[Req, Reply any](a *agent, serve func(*epoch.Node, context.Context, Req) (Reply, error)) func(context.Context, Req) (Reply, error) {
	return inCluster(a, func(t *clusterNode, ctx context.Context, req Req) (Reply, error) { return serve(t.epochs, ctx, req) })
}

// planBlank checks a restore on a node that belongs to no cluster.
func (a *agent) planBlank(ctx context.Context, req rpc.InitRequest) (founding, error) {
	f, err := a.planCluster(ctx, req)
	if dataDir := a.dataDir(); err == nil && a.Disk.InUse(dataDir) {
		err = fmt.Errorf("an etcd that quorate did not start is using %s; stop it first", dataDir)
	}
	return f, err
}

func (a *agent) foreseeBlank(ctx context.Context, req rpc.InitRequest) (cluster.Version, error) {
	a.entering.Lock()
	defer a.entering.Unlock()
	f, err := a.planBlank(ctx, req)
	return f.Version, err
}

// restoreBlank founds a cluster, with secrets of its own, on staged data.
func (a *agent) restoreBlank(ctx context.Context, attempt rpc.Attempt) (plan.Receipt, error) {
	a.entering.Lock()
	defer a.entering.Unlock()
	f, err := a.planBlank(ctx, attempt.Init)
	if err != nil {
		return plan.Receipt{}, err
	}
	dataDir, files := a.dataDir(), a.epochFiles()
	defer files.Discard(dataDir)
	founder := cluster.Node{ID: a.identity.ID, Name: a.Name, Address: a.Address, Since: a.Clock.Now()}
	founded, err := files.Build(dataDir, founder, cluster.Revision{Config: f.Spec.Etcd, Version: f.Version}, attempt.Staged.Highest, files.Staged(dataDir, attempt))
	if err != nil {
		return plan.Receipt{}, err
	}
	founder.Member = founded.Member
	rec := plan.Reborn(plan.Found(f.Spec, founder, founded.Cluster, f.Version, f.Trust), attempt.Staged.Epoch, attempt.By, attempt.Staged.From)
	sealed, err := pki.Seal(f.Secrets, rec)
	if err != nil {
		return plan.Receipt{}, err
	}
	archive, err := files.Commit(epoch.Switch{DataDir: dataDir, Sealed: sealed, Secrets: &f.Secrets}, func() error { return a.enter(f.Secrets, sealed) })
	if archive != "" {
		a.note(cluster.Event{Kind: "DataArchived", Node: a.Name, Message: "moved the data that was here to " + archive})
	}
	return plan.Begun(rec.Epoch.Number, a.Name), err
}
