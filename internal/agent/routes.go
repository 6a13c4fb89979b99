package agent

import (
	"context"
	"fmt"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/adopt"
	"quorate.dev/quorate/internal/agentapi"
	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/internal/store"
)

type none = agentapi.None

// routes ties each call of the API to the method that serves it.
func (a *agent) routes() *agentapi.Server {
	s := agentapi.NewServer()
	agentapi.Status.Handle(s, a.serveStatus)
	agentapi.Observe.Handle(s, a.serveObservation)
	agentapi.Describe.Handle(s, a.describe)
	agentapi.Init.Handle(s, a.init)
	agentapi.Join.Handle(s, a.join)
	adopt.Serve(s, a.host, adopter{a})
	agentapi.Await.Handle(s, a.await)
	agentapi.Events.Handle(s, a.serveEvents)
	agentapi.Evidence.Handle(s, a.serveEvidence)
	agentapi.Bundle.Handle(s, a.serveBundle)
	agentapi.Journal.Handle(s, func(context.Context, none) ([]cluster.Event, error) { return store.ReadJournal(a.Dir) })
	agentapi.Wake.Handle(s, func(context.Context, none) (none, error) {
		a.summoned.Store(true)
		a.changed.Notify()
		return none{}, nil
	})

	agentapi.NewToken.Handle(s, inCluster(a, (*tenure).newToken))
	agentapi.Submit.Handle(s, inCluster(a, (*tenure).submit))
	agentapi.Certificates.Handle(s, inCluster(a, (*tenure).listCertificates))
	agentapi.IssueCertificate.Handle(s, inCluster(a, (*tenure).issueCertificate))
	agentapi.Coordinate.Handle(s, inCluster(a, (*tenure).coordinate))
	agentapi.Enroll.Handle(s, inCluster(a, (*tenure).enroll))
	agentapi.Check.Handle(s, inCluster(a, (*tenure).check))
	agentapi.Report.Handle(s, inCluster(a, (*tenure).serveReport))
	agentapi.FetchRecord.Handle(s, inCluster(a, (*tenure).fetchRecord))
	agentapi.StoreRecord.Handle(s, inCluster(a, (*tenure).storeRecord))
	agentapi.Grant.Handle(s, inCluster(a, (*tenure).grant))
	a.epochRoutes(s)
	a.backupRoutes(s)
	a.doctorRoutes(s)
	a.resetRoutes(s)
	a.rollbackRoutes(s)
	// An older quorate would begin the new epoch with the part of the record that it knows.
	agentapi.SetFence.Require(s, a.clusterLevel)
	agentapi.FoundEpoch.Require(s, a.clusterLevel)
	return s
}

func (a *agent) clusterLevel() cluster.Level {
	if t := a.current.Load(); t != nil {
		return t.replica.Get().Level()
	}
	return cluster.FirstLevel
}

// inCluster serves a call that an idle agent refuses.
func inCluster[Req, Reply any](a *agent, serve func(*tenure, context.Context, Req) (Reply, error)) func(context.Context, Req) (Reply, error) {
	return func(ctx context.Context, req Req) (reply Reply, err error) {
		t := a.current.Load()
		if t == nil {
			return reply, fmt.Errorf("%s belongs to no cluster", a.Name)
		}
		return serve(t, ctx, req)
	}
}

func (a *agent) serveStatus(context.Context, none) (v1alpha1.Status, error) {
	if t := a.current.Load(); t != nil {
		return t.status(t.look()), nil
	}
	return a.idleStatus(), nil
}

func (a *agent) serveObservation(context.Context, none) (agentapi.View, error) {
	if t := a.current.Load(); t != nil {
		r := t.look()
		return agentapi.View{Record: r.rec.Record, Observation: *r.obs}, nil
	}
	return agentapi.View{Observation: cluster.Observation{At: time.Now(), Self: a.identity.ID}}, nil
}

func (a *agent) describe(context.Context, none) (agentapi.Description, error) {
	site := a.site.Load()
	d := agentapi.Description{Report: a.introduce(), DataDir: site.dataDir, TLS: site.layout.TLSFiles}
	if t := a.current.Load(); t != nil {
		d.Report, d.Record = t.report(), t.replica.Get().Record
	}
	return d, nil
}

func (a *agent) serveEvents(ctx context.Context, _ none) ([]cluster.Event, error) {
	events, err := store.ReadJournal(a.Dir)
	if t := a.current.Load(); t != nil && err == nil {
		events = t.events(ctx, events)
	}
	return events, err
}

func (t *tenure) serveReport(_ context.Context, caller agentapi.Caller) (cluster.Report, error) {
	t.observer.Hint(caller)
	return t.report(), nil
}

func (t *tenure) fetchRecord(context.Context, none) ([]byte, error) {
	return t.replica.OnDisk().Sealed, nil
}

func (t *tenure) storeRecord(_ context.Context, offer agentapi.Offer) (cluster.Position, error) {
	err := t.replica.Offer(offer)
	return t.replica.Stored(), err
}

func (t *tenure) grant(_ context.Context, ballot agentapi.Ballot) (cluster.Position, error) {
	return t.replica.Promise(ballot)
}
