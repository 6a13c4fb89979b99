package plan

import (
	"errors"
	"slices"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
)

// A member changes hands in three ways. quorate takes over an Unmanaged one in
// an ordinary restart step, hands one back in a release step, and finds that
// another tool has taken one by writing its manifest.

// HandBack has a node run its member without a keeper.
const HandBack ActionKind = "hand-back"

// The goals of adoption and of release.
const (
	Adopted  GoalKind = "adopted"
	Released GoalKind = "released"
)

// releasePatience outlasts a node's own attempt to release its member and undo that.
const releasePatience = 5 * time.Minute

// Adopt returns the first record of a cluster that quorate did not start. Its
// first revision is not complete, so a snapshot comes before the first restart.
func Adopt(spec v1alpha1.Spec, nodes []cluster.Node, id cluster.ID, version cluster.Version, trust cluster.Trust, event cluster.Event) *cluster.Record {
	nodes = slices.Clone(nodes)
	for i := range nodes {
		nodes[i].Unmanaged, nodes[i].Since = true, event.Time
	}
	return &cluster.Record{
		Epoch: cluster.Epoch{Number: 1, Cluster: id}, Sequence: 1, Spec: spec, Nodes: nodes, Trust: trust, Target: 1,
		Revisions: []cluster.Revision{{Number: 1, Config: spec.Etcd, Version: version, Created: event.Time, Reason: "the cluster was adopted"}},
		Events:    []cluster.Event{event},
	}
}

// Managed reports whether a node should run a keeper, given its duty.
func Managed(n *cluster.Node, duty cluster.Duty) bool { return !n.Unmanaged || duty.Run > n.Run }

// LeafLifetime returns how long the nodes' certificates should last. Those that a
// release leaves behind are never renewed, so they get at least the default.
func LeafLifetime(rec *cluster.Record) time.Duration {
	lifetime := rec.Spec.Certificates.LifetimeOrDefault()
	if rec.Releasing != "" {
		return max(lifetime, v1alpha1.Certificates{}.LifetimeOrDefault())
	}
	return lifetime
}

func (v *view) handover(n *cluster.Node) cluster.Handover {
	if a := v.agent(n); a != nil {
		return a.Handover
	}
	return cluster.Handover{}
}

// changingHands reports whether the node has begun a handover that is not entry.
func (v *view) changingHands(n *cluster.Node) bool { return v.handover(n).Step > n.Run }

func (v *view) syncHandovers() *Decision {
	for _, n := range v.stayingMembers() {
		h := v.handover(n)
		if h == (cluster.Handover{}) {
			continue
		}
		e := v.edit()
		entry := e.Node(n.ID)
		switch {
		case v.changingHands(n) && h.Failure != "":
			entry.Run, entry.Obstacle = h.Step, h.Failure
			return e.finish(n, cluster.StepRestart, cluster.StepRelease).warn("HandoverFailed", n, "%s: %s", n.Name, h.Failure).write()
		case v.changingHands(n) && h.Done && !n.Unmanaged && v.following(n):
			entry.Run, entry.Unmanaged, entry.Revision = h.Step, true, 0
			return e.finish(n, cluster.StepRelease).note("MemberReleased", n, "the etcd on %s runs without quorate", n.Name).write()
		case v.changingHands(n):
		case h.Foreign && !n.Unmanaged:
			entry.Run, entry.Unmanaged, entry.Revision = max(n.Run, v.agent(n).Duty.Run), true, 0
			return e.finish(n, cluster.StepRestart).note("ManifestReplaced", n, "another tool wrote etcd's manifest on %s", n.Name).write()
		case h.Import != nil && h.Import.Key != n.Imported && h.Import.Base == v.rec.Target && v.rec.Releasing == "":
			entry.Imported = h.Import.Key
			return e.importManifest(n, h.Import).write()
		}
	}
	if v.rec.Releasing != "" && !v.rec.Released && v.rec.Step == nil && len(v.kept()) == 0 {
		e := v.edit()
		e.Released = true
		return e.note("ClusterReleased", nil, "every member runs without quorate").write()
	}
	return nil
}

// kept returns the members that run under a keeper, or are about to.
func (v *view) kept() []*cluster.Node {
	return filter(v.stayingMembers(), func(n *cluster.Node) bool { return !n.Unmanaged || v.restarting(n) })
}

func (e *edit) importManifest(n *cluster.Node, m *cluster.Import) *edit {
	if runs(e.v.target(), m.Config, m.Version) {
		return e.note("ManifestImported", n, "the new manifest on %s agrees with revision %d", n.Name, e.Target)
	}
	if err := e.v.checkBegunVersion(m.Version); err != nil {
		e.Node(n.ID).Obstacle = "its manifest cannot be imported: " + err.Error()
		return e.warn("HandoverFailed", n, "%s: %s", n.Name, e.Node(n.ID).Obstacle)
	}
	e.warnOfOrigin(m.Version)
	e.addRevision(m.Config, m.Version, cluster.ImportedFrom+n.Name)
	return e
}

// obstructed stops a roll at a member that could not change hands, since the
// next would most likely fare no better; and while another tool is at work.
// Undoing a failed revision goes on.
func (v *view) obstructed() *Decision {
	for _, n := range v.stayingMembers() {
		if why := v.obstacle(n); why != "" && !v.mending() {
			if n.Obstacle == "" {
				return wait("%s: %s", n.Name, why)
			}
			return stuck("%s: %s", n.Name, why)
		}
	}
	return nil
}

func (v *view) obstacle(n *cluster.Node) string {
	h := v.handover(n)
	switch {
	case n.Obstacle != "":
		return n.Obstacle + "; once that is mended, run `quorate adopt` or `quorate release`"
	case h.Import != nil && h.Import.Key != n.Imported && v.rec.Releasing == "":
		return "its manifest is being imported"
	}
	return h.Busy
}

// release hands the members back once nothing else is due, the leader last.
func (v *view) release() *Decision {
	if v.rec.Releasing == "" || len(v.kept()) == 0 {
		return nil
	}
	if d := v.obstructed(); d != nil {
		return d
	}
	if !v.rolledOut() || len(v.ownLearners()) > 0 || v.rotating() {
		return wait("the release waits for the change that is under way")
	}
	n := prefer(v.kept(), not(v.leads))[0]
	if why := v.cannotRelease(n); why != "" {
		return wait("%s is due to be released, but %s", n.Name, why)
	}
	return v.edit().begin(cluster.Step{Kind: cluster.StepRelease, Reason: v.rec.Releasing}, n).write()
}

func (v *view) cannotRelease(n *cluster.Node) string {
	if v.agent(n) == nil || !v.reliable(n) {
		return v.blame([]*cluster.Node{n})
	}
	return v.cannotStop(n, false)
}

func (v *view) carryOnRelease(n *cluster.Node) *Decision {
	switch {
	case v.agent(n) == nil:
		return wait("waiting for the agent on %s, which is due to release it", n.Name).yielding(v.overdue(RestartPatience))
	case v.changingHands(n):
		return wait("waiting for %s to serve without quorate", n.Name).yielding(v.overdue(releasePatience))
	case v.rec.Releasing == "" && v.agent(n).Record == v.rec.Position():
		return v.putOff("the release was called off")
	}
	if why := v.cannotRelease(n); why != "" {
		return v.waitOrPutOff(n, why)
	}
	if d := v.stepAside(n); d != nil {
		return d
	}
	return actOn(n, Action{Kind: HandBack}, "%s", v.describe(v.rec.Step))
}

// clearObstacles lets the members that could not change hands try again.
func (e *edit) clearObstacles() {
	for i := range e.Nodes {
		e.Nodes[i].Obstacle = ""
	}
}

// adopt takes up an adoption again, or calls off a release.
func (a *admission) adopt() error {
	a.goal = Goal{Kind: Adopted}
	switch {
	case a.Released:
		return NotNowError{"the cluster has been released, and its agents are forgetting it"}
	case a.Releasing == "" && len(a.v.nodes(func(n *cluster.Node) bool { return n.Unmanaged || n.Obstacle != "" })) == 0:
		return a.already("quorate already runs every member")
	}
	a.Releasing = ""
	a.clearObstacles()
	a.note("AdoptionRequested", nil, "%s asked quorate to take over every member that it does not run", a.by)
	return nil
}

func (a *admission) release() error {
	a.goal = Goal{Kind: Released}
	if a.Released {
		return a.already("the cluster has been released")
	}
	if len(a.v.kept()) > 0 {
		if a.Spec.Paused {
			return a.unpaused()
		}
		a.disrupts()
	}
	if down := filter(a.v.kept(), func(n *cluster.Node) bool { return a.v.agent(n) == nil || !a.v.expected(n) }); len(down) > 0 {
		why := "a release needs every member and its agent; bring back or remove " + names(down)
		if slices.ContainsFunc(down, func(n *cluster.Node) bool {
			return a.v.unhealthy(n) || a.v.since(a.v.sighting(n).AgentSilence.Since) >= a.v.damping()
		}) {
			return errors.New(why)
		}
		return NotNowError{why}
	}
	a.Releasing = a.by + " asked for it"
	a.clearObstacles()
	a.warnings = append(a.warnings, "nothing will renew the certificates, repair members or take backups afterwards")
	a.note("ReleaseRequested", nil, "%s asked to hand every member back, to run without quorate", a.by)
	return nil
}

// handedOver says how far an adoption or a release is.
func (v *view) handedOver(kind GoalKind, next *Decision) *Progress {
	for _, n := range v.nodes(func(n *cluster.Node) bool { return n.Obstacle != "" }) {
		return new(failed("%s: %s", n.Name, v.obstacle(n)))
	}
	switch {
	case kind == Released && v.rec.Releasing == "":
		return new(failed("the release was called off"))
	case kind == Released:
		return nil // It is done when the agent has forgotten the cluster.
	case v.rec.Releasing != "":
		return new(failed("the cluster is being released"))
	case v.rec.Spec.Paused:
		return done("quorate watches the cluster, and changes nothing while the spec is paused")
	case v.quorum() && v.rec.Step == nil && v.rolledOut() && v.target().Complete:
		return done("quorate runs all %d members of cluster %s", len(v.stayingMembers()), v.rec.Epoch.Cluster)
	case next.Stuck && v.quorum():
		return new(failed("%s; the adoption goes on once that is mended", next.Says))
	}
	return nil
}
