package platform

import (
	"context"
	"errors"
	"time"

	"quorate.dev/quorate/internal/backup/hostfiles"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/etcd"
)

// Handover passes a node's member between quorate and whatever else runs it. It is
// for one goroutine.
type Handover interface {
	// Attempt returns how the latest change of hands stands, and Report adds what
	// another tool has done.
	Attempt() cluster.Handover
	Report(ctx context.Context, target *cluster.Revision) cluster.Handover
	// BeginRelease records that the member is to be handed back; Tend does the work.
	BeginRelease(step int64, list *cluster.MemberList, binary string) error
	// LostRelease reports whether a release has started etcd here, and been forgotten.
	LostRelease(ctx context.Context, n *cluster.Node) bool
	// Tend takes a change of hands as far as it can go now, and reports whether the
	// node should run a keeper with the given orders. Call it before giving them.
	Tend(ctx context.Context, n *cluster.Node, orders cluster.Orders) (keep bool, err error)
	// Pending reports whether Tend waits for something that no event announces.
	Pending(n *cluster.Node) bool
	// Forget drops the attempts of a cluster that the node has left.
	Forget() error
}

// Care looks after what surrounds a node's etcd.
type Care interface {
	// Run does the background work until ctx ends.
	Run(ctx context.Context, serving func() Serving)
	// Follow takes in a record whose certificates are on disk.
	Follow(rec *cluster.Record) error
	// Look finds what changes on the node without an event. Its error needs a person.
	Look(rec *cluster.Record, n *cluster.Node) (Sight, error)
	// Judge corrects a keeper's status for what only the platform knows.
	Judge(status cluster.KeeperStatus) cluster.KeeperStatus
	// TurnPod does as the planner says with the pod of a run.
	TurnPod(turn plan.PodTurn, run int64)
	// APIServer judges the Kubernetes API server by a record, and is nil unless one belongs on the node.
	APIServer(rec *cluster.Record) *cluster.APIServer
	// RestartAPIServer has it restarted for the record's step, once.
	RestartAPIServer(rec *cluster.Record)
	// Needs says which host files it would take to build the control plane anew.
	Needs() hostfiles.Needs
	// PassLead moves leadership without dropping a write. After an error, etcd's own way remains.
	PassLead(ctx context.Context, s Succession) error
}

// Succession is a move of leadership.
type Succession struct {
	// Client calls the leader.
	Client *etcd.Client
	Heir   cluster.MemberID
	// LeaderURL and HeirURL are their peer URLs.
	LeaderURL, HeirURL string
	// Stretch fits a time to the cluster's network.
	Stretch func(time.Duration) time.Duration
	TLS     cluster.TLSFiles
}

// Sight is what a look at the node found.
type Sight struct {
	// Site is set if it can change.
	Site *Site
	// Hurry asks for the next look soon.
	Hurry bool
}

// Serving is what the agent last saw of the cluster.
type Serving struct {
	// Peers are the other voters that serve, as HOST:PORT.
	Peers []string
	// ServedAt is when the latest probe began that the local member answered as a voter.
	ServedAt time.Time
}

// NoCare is the care of an etcd that nothing surrounds.
var NoCare Care = noCare{}

type noCare struct{}

func (noCare) Run(context.Context, func() Serving)                    {}
func (noCare) Follow(*cluster.Record) error                           { return nil }
func (noCare) Look(*cluster.Record, *cluster.Node) (Sight, error)     { return Sight{}, nil }
func (noCare) Judge(status cluster.KeeperStatus) cluster.KeeperStatus { return status }
func (noCare) TurnPod(plan.PodTurn, int64)                            {}
func (noCare) APIServer(*cluster.Record) *cluster.APIServer           { return nil }
func (noCare) RestartAPIServer(*cluster.Record)                       {}
func (noCare) Needs() hostfiles.Needs                                 { return hostfiles.Needs{} }
func (noCare) PassLead(context.Context, Succession) error             { return errors.ErrUnsupported }
