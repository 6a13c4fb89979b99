package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/backup"
	"quorate.dev/quorate/internal/backup/dest"
	"quorate.dev/quorate/internal/backup/hostfiles"
	"quorate.dev/quorate/internal/backup/scratch"
	"quorate.dev/quorate/internal/backup/service"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/etcd"
	"quorate.dev/quorate/internal/rpc"
)

// backups gives the backup service its duty, and serves the calls about it.
type backups struct {
	*membership
	reporter *reporter
	service  *service.Service
	// took is set while the backups are this node's. It is the coordinator's to use.
	took bool
	// levels has the feature level that each node last reported, since this agent started.
	levels  sync.Map
	moments moments
}

func (t *backups) lastLevel(id cluster.NodeID) cluster.Level {
	stored, _ := t.levels.Load(id)
	level, _ := stored.(cluster.Level)
	return level
}

func newBackups(m *membership, reporter *reporter, programs *programs) *backups {
	t := &backups{membership: m, reporter: reporter}
	t.service = service.New(service.Node{
		Name: t.Name, Storage: t.Storage, Clock: t.Clock,
		Member: func(context.Context) (string, *etcd.Client, error) { return t.soundMember() },
		Views:  t.destinationViews, Peer: t.peerCopy, Announce: t.announceBackups,
		Needs: func() hostfiles.Needs { return t.care.Needs() },
		Mixed: func() bool {
			r := t.look()
			return plan.MayHaveFirstRelease(r.rec.Record, r.obs, t.lastLevel)
		},
		Etcd: func() scratch.Etcd { return programs.scratchEtcd(t.replica.Get().Target) },
		Event: func(kind, message string, warning bool) {
			t.note(cluster.Event{Kind: kind, Message: message, Warning: warning})
		},
	})
	return t
}

func (a *agent) backupRoutes(s *rpc.Server) {
	rpc.CreateBackup.Handle(s, inCluster(a, (*clusterNode).createBackup))
	rpc.VerifyBackup.Handle(s, inCluster(a, (*clusterNode).verifyBackup))
	rpc.LogDrill.Handle(s, inCluster(a, (*clusterNode).logDrill))
	rpc.BackupAccess.Handle(s, inCluster(a, func(t *clusterNode, _ context.Context, _ none) (dest.Access, error) {
		return t.Storage.Access(t.replica.Get().Spec.Backup, dest.S3)
	}))
	rpc.CloudAccess.Handle(s, inCluster(a, func(t *clusterNode, _ context.Context, kind dest.Kind) (dest.Access, error) {
		return t.Storage.Access(t.replica.Get().Spec.Backup, kind)
	}))
	a.ownCopyRoutes(s)
	a.undeleteRoutes(s)
	rpc.ViewDestination.Handle(s, inCluster(a, func(t *clusterNode, ctx context.Context, _ none) (dest.View, error) {
		return t.destinationView(ctx), nil
	}))
	rpc.CompareDestination.Handle(s, inCluster(a, func(t *clusterNode, ctx context.Context, _ none) ([]dest.View, error) {
		return t.destinationViews(ctx), nil
	}))
	rpc.RefreshBackups.Handle(s, inCluster(a, func(t *clusterNode, ctx context.Context, _ none) (none, error) {
		t.service.Refresh(ctx)
		return none{}, nil
	}))
}

func (t *backups) backupDuty(rec *cluster.Record) service.Duty {
	duty := service.Duty{Spec: rec.Spec.Backup, Life: backup.LifeOf(rec, t.secrets()), Disk: backup.EtcdDisk{DataDir: t.dataDir(), Quota: rec.Spec.Etcd.QuotaBytes()}}
	for _, n := range rec.Nodes {
		if duty.Spec.OnNodes() && n.ID != t.identity.ID && !n.Agentless {
			duty.Peers = append(duty.Peers, n.Name)
		}
	}
	return duty
}

func (t *backups) destinationView(ctx context.Context) dest.View {
	return t.service.View(ctx, t.backupDuty(t.replica.Get().Record))
}

func (t *backups) destinationViews(ctx context.Context) []dest.View {
	return append([]dest.View{t.destinationView(ctx)}, t.othersViews(ctx, rpc.ViewDestination)...)
}

// othersViews passes over a node that is down, or too old to be asked.
func (t *backups) othersViews(ctx context.Context, view rpc.Call[none, dest.View]) (views []dest.View) {
	rec := t.replica.Get().Record
	ctx, cancel := context.WithTimeout(ctx, rec.Stretch(4*time.Second))
	defer cancel()
	for _, answer := range view.DoAll(ctx, t.agents, t.others(rec), none{}) {
		if answer.Err == nil {
			views = append(views, answer.Reply)
		}
	}
	return views
}

// assignBackups follows the planner. Every node notes how high a restore must begin.
func (t *backups) assignBackups(r *round) {
	t.noteRevisions(r.rec.Record, r.obs)
	for id, seen := range r.obs.Nodes {
		if seen.Agent != nil {
			t.levels.Store(id, seen.Agent.Level.OrFirst())
		}
	}
	var duty *service.Duty
	if t.took = plan.TakesBackups(r.rec.Record, r.obs, t.took); t.took || plan.KeepsOwnCopy(r.rec.Record, r.obs) {
		duty = new(t.backupDuty(r.rec.Record))
		duty.Follows = !t.took
	}
	t.service.Assign(t.ctx, duty)
}

func (t *backups) noteRevisions(rec *cluster.Record, obs *cluster.Observation) {
	t.epochs.NoteRevision(obs.Nodes[t.identity.ID].Etcd)
	t.moments.note(rec.Epoch.Cluster, obs, t.Clock.Now())
}

func (t *backups) createBackup(ctx context.Context, _ none) (rpc.CreatedBackup, error) {
	duty := t.backupDuty(t.replica.Get().Record)
	b, err := t.service.Create(ctx, duty)
	if err != nil {
		return rpc.CreatedBackup{}, err
	}
	t.refreshBackups(ctx)
	created := rpc.CreatedBackup{BackupResult: *b.Result(), Member: b.Member, Stale: b.Stale}
	if duty.Spec.Destination == v1alpha1.NodesDestination && !b.Stale {
		created.Lacking = t.awaitOwnCopies(ctx, b)
	}
	return created, nil
}

func (t *backups) logDrill(ctx context.Context, drill rpc.Drill) (none, error) {
	var failure error
	if drill.Error != "" {
		failure = errors.New(drill.Error)
	}
	defer t.refreshBackups(ctx)
	return none{}, t.service.LogDrill(ctx, t.backupDuty(t.replica.Get().Record), drill.Result, failure)
}

// refreshBackups has status show what this node has just stored.
func (t *backups) refreshBackups(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 3*heartbeat)
	defer cancel()
	t.service.Refresh(ctx)
	// A coordinator that misses this looks again before its next backup.
	rec := t.replica.Get().Record
	if n := rec.Node(t.reporter.get().hears); n == nil {
		rpc.RefreshBackups.DoAll(ctx, t.agents, t.others(rec), none{})
	} else if n.ID != t.identity.ID {
		_, _ = rpc.RefreshBackups.Do(ctx, t.agents.At(t.observer.AgentAddress(*n)), none{})
	}
}

// announceBackups waits for no answer: a node that misses it looks again within a minute.
func (t *backups) announceBackups() {
	go func() {
		ctx, cancel := context.WithTimeout(t.ctx, 3*heartbeat)
		defer cancel()
		rpc.RefreshBackups.DoAll(ctx, t.agents, t.others(t.replica.Get().Record), none{})
	}()
}
