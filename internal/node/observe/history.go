package observe

import (
	"errors"
	"strings"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/etcd"
)

// history is what earlier rounds found out about one node.
type history struct {
	agent, etcd *trail
	// hint is where the node last said it was, foundAt where its agent last
	// answered, and listensAt where its keeper last started etcd.
	hint, foundAt, listensAt cluster.Address
	// probed is when the node last asked for this one's report.
	probed time.Time
	// asRecorded has etcd looked for at the record's address instead.
	asRecorded bool

	member      cluster.MemberID
	adriftSince time.Time
	marks       marks
	// occupied is set while the node says that its member starts or is at a task.
	occupied bool
}

func (h *history) heard(report *cluster.Report) {
	h.foundAt, h.listensAt, h.asRecorded = report.Address, report.Address, false
	if k := report.Keeper; k != nil && k.EtcdPID != 0 && !k.Address.IsZero() {
		h.listensAt = k.Address
	}
	// The news that a member is ready can overtake its first answer. The time that
	// it took must not then count as an outage, or it is replaced as it comes up.
	k, busy := report.Keeper, report.Task.Step != 0 && !report.Task.Done
	if h.occupied && !busy && k != nil && k.State == cluster.KeeperRunning {
		h.etcd = &trail{}
	}
	h.occupied = busy || k != nil && k.State == cluster.KeeperStarting
}

// agentAddress tries a hint once, when the agent is silent, and stays with it
// for as long as it answers there.
func (h *history) agentAddress(n cluster.Node) cluster.Address {
	silent := !h.agent.silence.Since.IsZero()
	switch hint := h.hint; {
	case !silent && !h.foundAt.IsZero():
		return h.foundAt
	case silent && !hint.IsZero() && h.agent.inFlight == 0:
		h.hint = cluster.Address{}
		return hint
	}
	return n.Address
}

// lookElsewhere tries both addresses in turn while the node is silent. Its etcd may have
// been restarted at a new one since its last report.
func (h *history) lookElsewhere() {
	if !h.agent.silence.Since.IsZero() && !h.etcd.silence.Since.IsZero() && h.etcd.inFlight == 0 {
		h.asRecorded = !h.asRecorded
	}
}

func (h *history) etcdAddress(n cluster.Node) cluster.Address {
	if h.listensAt.IsZero() || h.asRecorded {
		return n.Address
	}
	return h.listensAt
}

// sighted adds to a member's sighting what only the past can tell.
func (h *history) sighted(s *cluster.Sighting, obs *cluster.Observation, timeout time.Duration) {
	if s.Etcd == nil {
		s.EtcdSilence, s.AdriftSince = h.etcd.silenceAt(obs.At), h.adriftSince
		return
	}
	h.marks.note(obs.At, s.Etcd.Committed, timeout/2)
	switch inTouch := s.Serving || s.Etcd.Learner && s.Etcd.Leader != 0; {
	case inTouch || obs.List == nil:
		h.adriftSince = time.Time{}
	case h.adriftSince.IsZero():
		h.adriftSince = obs.At
	}
	s.AdriftSince = h.adriftSince
}

// trail follows the probes of one target.
type trail struct {
	inFlight int
	// called is set if the target has been heard from since the last probe began.
	called bool
	// latest is when the newest probe to have ended began.
	latest  time.Time
	silence cluster.Silence
}

// note takes a probe's result, and reports whether it ended a silence.
func (t *trail) note(began, now time.Time, timeout time.Duration, err error) (revived bool) {
	if began.Before(t.latest) {
		return false
	}
	t.latest = began
	if err == nil {
		revived, t.silence = !t.silence.Since.IsZero(), cluster.Silence{}
		return revived
	}
	if t.silence.Since.IsZero() {
		// Not from when the probe began: the observer itself may have been frozen.
		t.silence.Since = now.Add(-min(now.Sub(began), timeout))
	}
	t.silence.Cause, t.silence.Local = etcd.Cause(err), etcd.Local(err)
	t.silence.Refused = strings.Contains(t.silence.Cause, "connection refused") || errors.Is(err, errStranger)
	return false
}

// silenceAt is for a target that gave this round no answer, even if it has
// given another round one.
func (t *trail) silenceAt(now time.Time) cluster.Silence {
	if t.silence.Since.IsZero() {
		return cluster.Silence{Since: now, Cause: "no answer in time"}
	}
	return t.silence
}

// isolation follows the spells in which no majority of the voters answers.
type isolation struct{ since, until time.Time }

// note takes a round, and returns the end of the latest spell. One missed probe makes
// no spell, or a slow voter would keep a dead one in its seat for ever.
func (i *isolation) note(rec *cluster.Record, obs *cluster.Observation, timeout time.Duration) time.Time {
	voters, answering := 0, 0
	for _, n := range rec.Nodes {
		if n.Votes() {
			if voters++; obs.Nodes[n.ID].Etcd != nil {
				answering++
			}
		}
	}
	switch {
	case answering >= cluster.Quorum(voters):
		i.since = time.Time{}
	case i.since.IsZero():
		i.since = obs.At
	case obs.At.Sub(i.since) > timeout:
		i.until = obs.At
	}
	return i.until
}

// marks follows a member's log. An index that it reports may not be on its disk
// yet, but is once the member still answers a good while later.
type marks struct {
	durable, seen uint64
	seenAt        time.Time
}

func (m *marks) note(now time.Time, index uint64, goodWhile time.Duration) {
	if now.Sub(m.seenAt) >= goodWhile {
		m.durable, m.seen, m.seenAt = min(m.seen, index), index, now
	}
}
