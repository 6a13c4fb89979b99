package sim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
)

const (
	// patience outlasts every wait of the planner's but that for a slow start.
	patience = 12 * time.Minute
	// personDelay is how long a person leaves quorate to itself.
	personDelay = 45 * time.Second
)

// converge ends the faults, and waits for the cluster to become what its spec
// asks for. A person helps only where quorate's rules say that one must.
func (s *schedule) converge() {
	s.trace("> the faults end")
	s.odds = odds{}
	s.onWorld("reconnect")
	for _, n := range s.nodes {
		s.revive(n)
	}
	began, helped, last := s.now(), s.now(), ""
	for s.sleep(time.Second); s.broken == nil; s.sleep(time.Second) {
		flaw := s.flaw()
		if flaw == "" && s.asked == 0 && s.find(func(n *node) bool { return n.agent != nil && n.agent.paused }) == nil {
			if flaw = s.finalFlaw(); flaw == "" {
				return
			}
		}
		standing := s.now()-max(helped, s.lastEffect) > personDelay || s.now()-helped > 4*personDelay
		if line := s.remedy(standing); line != "" && s.asked == 0 {
			// To ask for the same again is no help.
			if s.play(line); standing || line != last {
				helped, last = s.now(), line
			}
		}
		if s.now()-began > patience {
			s.broke(s.unmetRule(), "the cluster did not converge: %s; %s", flaw, s.whatNext())
		}
	}
}

// unmetRule returns the rule that is to blame for a cluster that stays unwell.
func (w *World) unmetRule() int {
	switch {
	case w.find(func(n *node) bool { return n.orders != nil && flagOf(n.orders.Etcd, "fate") != "" }) != nil:
		return 15
	case len(w.raft().alarms) > 0:
		return 13
	}
	return 4
}

// finalFlaw asks whether quorate agrees that it is done, and has kept its backups.
func (w *World) finalFlaw() string {
	if status := w.status(w.host()); !meta.IsStatusConditionFalse(status.Conditions, v1alpha1.Progressing) {
		return "work is due"
	}
	backups, revision := w.settled.Spec.Backup, w.raft().revision
	if backups.Destination == "" || w.flaw() != "" {
		return w.flaw()
	}
	if w.sleep(5 * time.Second); !backups.Continuous {
		revision = 0
	}
	return cmp.Or(w.flaw(), w.backupFlaw(revision))
}

// flaw says how the world differs from what the record asks for, if it does.
func (w *World) flaw() string {
	r, rec := w.raft(), w.settled
	switch {
	case !w.leads(r):
		return "there is no leader"
	case rec.Step != nil || rec.Spec.Paused:
		return "a step is in flight, or the spec is paused"
	case len(r.alarms) > 0:
		return "an alarm is raised"
	case !bytes.Equal(r.record, rec.bytes):
		return "etcd does not hold the record"
	case len(r.members) != r.voters():
		return "there are learners"
	case w.arbiterKeepsLead():
		return "an arbiter leads"
	case rec.Trust.Phase != cluster.NotRotating && rec.Trust.Phase != cluster.Switched:
		return "a CA rotation is under way"
	}
	eligible, counted := 0, 0
	for i := range rec.Nodes {
		entry := &rec.Nodes[i]
		if flaw := w.nodeFlaw(entry); flaw != "" {
			return entry.Name + " " + flaw
		}
		if !entry.Bootstrap {
			eligible++
			counted += min(int(entry.Member), 1)
		}
	}
	if rec.Spec.Voters != nil {
		eligible = min(eligible, int(*rec.Spec.Voters))
	}
	if counted != min(eligible, 7) {
		return "the count of voters is wrong"
	}
	return ""
}

func (w *World) nodeFlaw(entry *cluster.Node) string {
	n, rec := w.byID(entry.ID), w.settled
	switch {
	case n == nil || n.gone || entry.Leaving != "" || entry.Removing != "" || entry.Hold != "" || entry.Cordoned:
		return "has not left, or is held"
	case n.held != rec || n.fenced():
		return "lacks the record, or is fenced"
	case entry.Member == 0 && n.etcd != nil:
		return "is a spare that runs etcd"
	case entry.Member == 0:
		return ""
	case !w.serves(n) || n.etcd.member != entry.Member || n.etcd.raft != w.raft():
		return "does not serve"
	case n.etcd.data != n.own() || n.etcd.hash != 0:
		return "serves from bad data"
	case !n.dialable():
		return "is not at its peer URL"
	case n.etcd.Program.Revision != rec.Target || n.etcd.Orders.Run < rec.RestartFrom && entry.Run < rec.RestartFrom:
		return "has not restarted"
	case n.etcd.fate != "":
		return "runs a bad revision"
	case !rec.trustedBy(n.etcd.trusts):
		return "trusts the wrong CAs"
	}
	return ""
}

func (n *node) fenced() bool { return n.orders != nil && n.orders.Stop != "" }

// waitsForPerson reports whether a fence is one that does not end by itself: it is
// damaged, or it took over from an attempt that may have begun its epoch.
func (w *World) waitsForPerson(n *node) bool {
	return !n.gone && n.fenced() && (strings.Contains(n.orders.Stop, "is damaged") || len(w.agreed) > 1 && strings.Contains(n.orders.Stop, "if it was interrupted"))
}

// trustedBy reports whether a bundle holds the record's CAs and no former one. A CA
// that only an overruled record named has signed nothing, and goes at the next start.
func (s *sealed) trustedBy(bundle []string) bool {
	names := func(t cluster.Trust) []string {
		return []string{fmt.Sprintf("quorate etcd CA %.4x", t.Signer.Salt), fmt.Sprintf("quorate etcd CA %.4x", cmp.Or(t.Other, &t.Signer).Salt)}
	}
	for old := s; old != nil; old = old.parent {
		if slices.ContainsFunc(names(old.Trust), func(ca string) bool { return slices.Contains(bundle, ca) != slices.Contains(names(s.Trust), ca) }) {
			return false
		}
	}
	return true
}

var rollbackAdvice = regexp.MustCompile("`quorate (rollback \\d+)`")

// remedy returns what a person would do now. Some things they do only once
// quorate has had its time, and has come to a stand.
func (s *schedule) remedy(standing bool) string {
	r, rec := s.raft(), s.settled
	target := rec.Revision(rec.Target).Config
	bad := s.find(func(n *node) bool { return !n.gone && fateOf(target, n) != "" }) != nil
	if s.now()%(10*time.Second) < time.Second && s.unmetRule() == 15 {
		next := s.whatNext()
		if advice := rollbackAdvice.FindStringSubmatch(next); advice != nil && (s.rollbacks < 3 || strings.HasPrefix(next, "no quorum")) {
			s.rollbacks++
			return advice[1]
		} else if strings.Contains(next, "a backup from before the upgrade") {
			return "restore " + s.host().name
		}
	}
	switch {
	case standing && s.needsNewEpoch():
		if !s.grave {
			s.broke(4, "only a restore can help, though no data was lost and no node moved: %s", s.whatNext())
		}
		n := pick(s.World, s.nodes...)
		if n.agent.runs() && n.held != nil && fateOf(n.held.Good().Config, n) == "" {
			return "restore " + n.name
		}
	case standing && s.find(s.waitsForPerson) != nil:
		return "abort"
	case rec.Spec.Paused:
		return "apply paused=false"
	case slices.ContainsFunc(rec.Nodes, func(n cluster.Node) bool { return n.Hold != "" || n.Cordoned }):
		return "end-hold"
	case r.alarmed(cluster.NoSpace) && r.live > target.QuotaBytes()/20*19:
		return fmt.Sprintf("apply quota=%d --retry", 2*r.live)
	case rec.Good().Number == rec.Target && bad && (standing || target.ExtraArgs[rots]+target.ExtraArgs[crashes] == ""):
		return "apply flag=sound --retry" // It passed while the node where it fails was away.
	case standing && s.find(s.unsureOfVolume) != nil:
		return "accept-disk " + s.find(s.unsureOfVolume).name
	case standing && s.find(s.nameless) != nil:
		return "reinstall " + s.find(s.nameless).name
	case standing && s.leads(r) && s.find(s.stranded) != nil:
		return "reinstall " + s.find(s.stranded).name
	case standing:
		return s.clearAway()
	}
	return ""
}

// needsNewEpoch reports whether nothing short of a restore can help: the data of
// most voters is gone, or too few that are to stay can run; they cannot find one another;
// a restore was cut short; or two epochs run.
func (w *World) needsNewEpoch() bool {
	r, whole, found := w.raft(), false, false
	for _, n := range w.nodes {
		if n.gone {
			continue
		}
		if n.fenced() && w.find(func(m *node) bool { return m.gone || m.old }) != nil || n.held != nil && n.held.Epoch.Cluster != r.id && (w.leads(w.raftOf(n.held.Epoch.Cluster)) || !w.settled.Epoch.DescendsFrom(n.held.Epoch.Cluster)) && w.settled.Node(n.id) != nil {
			return true
		}
		if d := n.own(); d != nil && d.raft == r && r.votes(d.member) && d.last == r.commit && !d.damaged {
			whole, found = true, found || r.member(d.member).PeerURLs[0] == n.peerURL
		}
	}
	return w.tooFewStay() || w.sound(nil) < cluster.Quorum(r.voters()) || !whole || !found && !w.leads(r)
}

func (w *World) tooFewStay() bool {
	regrowing := !w.leads(w.raft()) && slices.ContainsFunc(w.settled.Nodes, func(e cluster.Node) bool { return e.Returning })
	staying, able := 0, 0
	for i := range w.settled.Nodes {
		if e := &w.settled.Nodes[i]; e.Votes() && e.Removing == "" {
			staying++
			if n := w.at(e); n != nil && !n.gone && n.own() != nil && !n.own().damaged && (!regrowing || n.orders == nil || flagOf(n.orders.Etcd, "fate") != dies) {
				able++
			}
		}
	}
	return able < cluster.Quorum(max(staying-1, 0))
}

// clearAway removes a node that will not come back, once quorate has done what
// it could without it.
func (s *schedule) clearAway() string {
	rec := s.settled
	spare := slices.ContainsFunc(rec.Nodes, func(e cluster.Node) bool {
		n := s.byID(e.ID)
		return e.Member == 0 && e.Leaving == "" && e.Setback == nil && n != nil && n.held != nil && n.agent.runs()
	})
	if !slices.ContainsFunc(rec.Nodes, func(e cluster.Node) bool {
		n := s.byID(e.ID)
		return e.Leaving == "" && !e.Bootstrap && n != nil && !n.gone
	}) {
		return "join" // The last voter needs a successor.
	}
	for i := range rec.Nodes {
		entry := &rec.Nodes[i]
		switch n := s.byID(entry.ID); {
		case entry.Leaving != "":
		case n == nil && s.at(entry) != nil && !s.at(entry).gone && rec.Node(s.at(entry).id) == nil && s.chance(0.5):
			return "join " + s.at(entry).name
		case n != nil && (n.held == nil || n.file(stateDir.Record()) == nil) && !n.gone:
			return "join " + n.name // The first try failed.
		case n == nil || n.gone:
			if entry.Votes() && spare && s.leads(s.raft()) && s.now()-s.lastEffect > personDelay && s.canReplace() {
				s.broke(4, "%s is dead and a spare is ready, but: %s", entry.Name, s.whatNext())
			}
			return "remove " + entry.Name
		case n.own() != nil && n.own().hash != 0 && s.diverged():
			return "remove " + entry.Name
		}
	}
	return ""
}

// canReplace reports whether the only thing wrong is one dead node.
func (w *World) canReplace() bool {
	return w.sound(nil) == w.raft().voters()-1 && !w.diverged()
}

// diverged reports whether too few voters agree to say which of them is wrong.
func (w *World) diverged() bool {
	agreeing, differing := 0, 0
	for _, n := range w.nodes {
		if w.serves(n) && n.etcd.hash == 0 {
			agreeing++
		} else if w.serves(n) {
			differing++
		}
	}
	return differing > 0 && agreeing < cluster.Quorum(w.raft().voters())
}

// unsureOfVolume reports whether a machine has lost both its data and the note of its volume.
func (w *World) unsureOfVolume(n *node) bool {
	note := n.file("/state/keeper/volume.json")
	return note != nil && !json.Valid(note.bytes) && !w.precious(n.own())
}

// nameless reports whether a machine has left the address that would tell who it is, with no
// ID or no record.
func (w *World) nameless(n *node) bool {
	entry, identity := w.settled.Node(n.id), n.file(stateDir.Node())
	return entry != nil && entry.Address != n.address && (n.held == nil || identity != nil && !json.Valid(identity.bytes))
}

// stranded reports whether a machine has moved, and so has every other that it knows.
func (w *World) stranded(n *node) bool {
	entry := w.settled.Node(n.id)
	return entry != nil && entry.Address != n.address && n.held != nil && !n.gone && !slices.ContainsFunc(n.held.Nodes, func(e cluster.Node) bool {
		other := w.byID(e.ID)
		return other != nil && other != n && !other.gone && other.address == e.Address
	})
}
