package observe

import (
	"context"
	"errors"
	"fmt"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/rpc"
)

var errStranger = errors.New("something else answers at its address")

func (o *Observer) probeAgent(ctx context.Context, r *round, n cluster.Node, h *history, address cluster.Address) error {
	asked := o.Clock.Now()
	report, err := rpc.Report.Do(ctx, o.Agents.At(address), r.caller)
	if err != nil {
		return err
	}
	if report.Node != n.ID {
		return fmt.Errorf("%w: the node %s", errStranger, report.Name)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	h.heard(&report)
	s := r.sightings[n.ID]
	// The report was made at some time during the call.
	s.Agent, s.Skew = &report, max(report.Time.Sub(o.Clock.Now().Round(0)), 0)+min(report.Time.Sub(asked.Round(0)), 0)
	r.sightings[n.ID] = s
	return nil
}

func (o *Observer) probeMember(ctx context.Context, r *round, n cluster.Node, address cluster.Address) error {
	client := o.Members.At(address)
	status, err := client.Status(ctx)
	if err != nil {
		return err
	}
	if status.Member != n.Member || status.Cluster != r.rec.Epoch.Cluster {
		return fmt.Errorf("%w: member %s of cluster %s", errStranger, status.Member, status.Cluster)
	}
	var list *cluster.MemberList
	if !status.Learner && status.Leader != 0 && r.lists(n.ID) {
		// A deadline of its own: a new connection may have used up most of the first.
		listing, cancel := context.WithTimeout(o.life, r.timeout)
		defer cancel()
		list, _ = client.Members(listing) // The member has answered; it may only lack a quorum.
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	s := r.sightings[n.ID]
	s.Etcd, s.Serving = status, list != nil
	r.sightings[n.ID] = s
	if list != nil {
		r.list = list
	}
	return nil
}
