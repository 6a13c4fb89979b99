package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"quorate.dev/quorate/internal/agentapi"
	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/internal/pace"
	"quorate.dev/quorate/internal/pki"
	"quorate.dev/quorate/internal/plan"
	"quorate.dev/quorate/internal/record"
	"quorate.dev/quorate/internal/spec"
)

const (
	// submitPatience outlasts an election and a change of coordinator.
	submitPatience = 10 * time.Second
	// coordinateTimeout bounds a request that checks nothing on the nodes.
	coordinateTimeout = 6 * time.Second
)

// submit hands a request to whichever node coordinates.
func (t *tenure) submit(ctx context.Context, req plan.Request) (plan.Receipt, error) {
	if err := t.pin(&req); err != nil {
		return plan.Receipt{}, err
	}
	began := time.Now()
	for pause := eager; ; pause = min(2*pause, heartbeat/4) {
		receipt, err := t.forward(ctx, req, pause == eager)
		if !agentapi.Unavailable(err) || time.Since(began) > submitPatience || !pace.Sleep(ctx, pause) {
			return receipt, err
		}
	}
}

// pin resolves what a request refers to, so that it means the same if it has to
// be sent again.
func (t *tenure) pin(req *plan.Request) error {
	rec := t.replica.Get().Record
	if n := rec.Lookup(req.Remove); n != nil {
		req.Remove = string(n.ID)
	}
	if req.Rollback != nil {
		r, err := plan.RollbackTarget(rec, req.Rollback.To)
		if err != nil {
			return err
		}
		req.Rollback.To = r.Number
	}
	return nil
}

// forward makes one attempt. A first one goes by the last round's coordinator.
func (t *tenure) forward(ctx context.Context, req plan.Request, first bool) (plan.Receipt, error) {
	t.mu.Lock()
	coordinator := t.replica.Get().Node(t.local.hears)
	t.mu.Unlock()
	if coordinator == nil || !first {
		r := t.look()
		if coordinator = r.leader; coordinator == nil || r.obs.Nodes[coordinator.ID].Agent == nil {
			return plan.Receipt{}, agentapi.TryAgain(errors.New(plan.Next(r.rec.Record, r.obs).Says))
		}
	}
	if coordinator.ID == t.identity.ID {
		return t.coordinate(ctx, req)
	}
	if req.Apply == nil && req.Rollback == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, coordinateTimeout)
		defer cancel()
	}
	return agentapi.Coordinate.Do(ctx, t.agents.At(t.observer.AgentAddress(*coordinator)), req)
}

// coordinate has the planner judge a request, and records it.
func (t *tenure) coordinate(ctx context.Context, req plan.Request) (plan.Receipt, error) {
	warning, err := t.complete(ctx, &req)
	if err != nil {
		return plan.Receipt{}, err
	}
	t.turn.Lock()
	defer t.turn.Unlock()
	r := t.look()
	next, receipt, refusal := plan.Admit(r.rec.Record, r.obs, req)
	if _, notNow := errors.AsType[plan.NotNowError](refusal); notNow {
		t.changed.Notify()
		return receipt, agentapi.TryAgain(refusal)
	}
	if !r.coordinates() {
		return receipt, agentapi.TryAgain(fmt.Errorf("%s no longer coordinates", t.Name))
	}
	w, err := t.writer(r)
	switch {
	case err != nil:
		return receipt, agentapi.TryAgain(err)
	case refusal != nil:
		return receipt, refusal
	case ctx.Err() != nil:
		return receipt, ctx.Err()
	case next != nil:
		err = w.Write(t.ctx, next)
	}
	if err != nil && !errors.Is(err, record.ErrTooLarge) {
		err = agentapi.TryAgain(err)
	}
	if warning != "" {
		receipt.Warnings = append(receipt.Warnings, warning)
	}
	return receipt, err
}

// complete fills in the parts of a request that take I/O to find out.
func (t *tenure) complete(ctx context.Context, req *plan.Request) (warning string, err error) {
	rec := t.replica.Get().Record
	switch {
	case req.RotateCA != nil:
		to, err := pki.NewAuthority(t.secrets, &rec.Trust.Signer, time.Now())
		req.RotateCA = &plan.RotateCA{To: to}
		return "", err
	case req.Rollback != nil:
		r, err := plan.RollbackTarget(rec, req.Rollback.To)
		if err == nil {
			_, err = t.checkEverywhere(ctx, *r)
		}
		return "", err
	case req.Apply == nil:
		return "", nil
	}
	apply, target := *req.Apply, rec.Revision(rec.Target)
	req.Apply = &apply
	if err := spec.Validate(apply.Spec); err != nil {
		return "", err
	}
	config := apply.Spec.Etcd
	apply.Version, err = t.checkEverywhere(ctx, cluster.Revision{Config: config})
	if err == nil || agentapi.Unavailable(err) || config.Binary != target.Config.Binary || config.Image != target.Config.Image {
		return "", err
	}
	// The binary has gone, or differs between nodes, but its pinned copy may do.
	var pinnedErr error
	if apply.Version, pinnedErr = t.checkEverywhere(ctx, cluster.Revision{Config: config, Version: target.Version}); pinnedErr != nil {
		return "", err
	}
	return fmt.Sprintf("etcd stays at %s: %v", target.Version, err), nil
}

// checkEverywhere returns the etcd that a revision would run on every node that answers.
func (t *tenure) checkEverywhere(ctx context.Context, revision cluster.Revision) (cluster.Version, error) {
	r := t.look()
	var nodes []cluster.Node
	var addresses []cluster.Address
	for _, n := range r.rec.Nodes {
		if report := r.obs.Nodes[n.ID].Agent; report != nil {
			nodes, addresses = append(nodes, n), append(addresses, report.Address)
		}
	}
	var version cluster.Version
	for i, answer := range agentapi.Check.DoAll(ctx, t.agents, addresses, revision) {
		switch {
		case answer.Err != nil:
			return version, fmt.Errorf("on %s: %w", nodes[i].Name, answer.Err)
		case i > 0 && answer.Reply != version:
			return version, fmt.Errorf("the spec's etcd is %s on %s but %s on %s; install the same on every node", version, nodes[0].Name, answer.Reply, nodes[i].Name)
		}
		version = answer.Reply
	}
	return version, nil
}
