package plan

import (
	"fmt"
	"slices"

	"quorate.dev/quorate/internal/core/cluster"
)

// LeastPatch returns the oldest release of a series from which etcd's upgrade
// guides allow the next series.
func LeastPatch(series cluster.Version) cluster.Version {
	series.Patch = map[int]int{5: 32, 6: 11}[series.Minor]
	return series
}

// leastSoundPatch returns the oldest release of a series without the membership
// bugs that an upgrade exposes.
func leastSoundPatch(series cluster.Version) cluster.Version {
	series.Patch = map[int]int{5: 26, 6: 11}[series.Minor]
	return series
}

// UpgradeRisk says what is wrong with a release that is older than LeastPatch.
func UpgradeRisk(v cluster.Version) string {
	if v.Compare(leastSoundPatch(v.Series())) < 0 {
		return "has known membership bugs"
	}
	return "checks too little for leftover v2 data"
}

// versions returns the etcd that each member runs, or last ran.
func (v *view) versions() []cluster.Version {
	var versions []cluster.Version
	for _, n := range v.members() {
		if version := v.version(n); !version.IsZero() {
			versions = append(versions, version)
		}
	}
	return versions
}

func (v *view) version(n *cluster.Node) cluster.Version {
	if s := v.etcd(n); s != nil {
		return s.Version
	}
	if r := v.rec.Revision(n.Revision); r != nil && n.Member != 0 {
		return r.Version
	}
	return cluster.Version{}
}

// reachedVersions is versions, with the target's if a member may be starting it.
func (v *view) reachedVersions() []cluster.Version {
	versions := v.versions()
	if v.rec.Step != nil && v.rec.Step.Kind == cluster.StepRestart {
		versions = append(versions, v.target().Version)
	}
	return versions
}

// checkVersion returns an error unless every member can go straight to an etcd.
// The patch level does not stop an upgrade that has begun.
func (v *view) checkVersion(to cluster.Version) error {
	if err := v.checkBegunVersion(to); err != nil {
		return err
	}
	from, risky := v.riskyOrigin(to)
	if !risky || slices.ContainsFunc(v.versions(), func(w cluster.Version) bool { return w.Series() == to.Series() }) {
		return nil
	}
	remedy := fmt.Sprintf("go to %s or a later %d.%d first", LeastPatch(from.Series()), from.Major, from.Minor)
	if from.Compare(leastSoundPatch(from.Series())) < 0 {
		return fmt.Errorf("etcd %s has membership bugs that an upgrade to %s would expose; %s", from, to, remedy)
	}
	return fmt.Errorf("etcd %s %s before an upgrade to %s; %s", from, UpgradeRisk(from), to, remedy)
}

// riskyOrigin returns the oldest etcd that would go up a minor version from below LeastPatch.
func (v *view) riskyOrigin(to cluster.Version) (from cluster.Version, found bool) {
	for _, from := range slices.SortedFunc(slices.Values(v.reachedVersions()), cluster.Version.Compare) {
		if to.Minor > from.Minor && from.Compare(LeastPatch(from.Series())) < 0 {
			return from, true
		}
	}
	return cluster.Version{}, false
}

// warnOfOrigin tells of an upgrade that goes on only because it has begun.
func (e *edit) warnOfOrigin(to cluster.Version) {
	if from, risky := e.v.riskyOrigin(to); risky {
		e.warn("UpgradeFromOldPatch", nil, "the upgrade to etcd %s has begun, so it goes on, though %s %s and etcd advises %s or later first",
			to, from, UpgradeRisk(from), LeastPatch(from.Series()))
	}
}

// checkBegunVersion is checkVersion for an etcd that a member runs already, as
// when kubeadm has upgraded it. Refusing would leave the cluster half-way.
func (v *view) checkBegunVersion(to cluster.Version) error {
	for _, from := range v.reachedVersions() {
		switch between := (cluster.Version{Major: from.Major, Minor: (from.Minor + to.Minor) / 2}); {
		case to.Minor-from.Minor > 1:
			return fmt.Errorf("etcd %s to %s skips a minor version; go to %s or a later %d.%d first", from, to, LeastPatch(between), between.Major, between.Minor)
		case from.Minor-to.Minor > 1:
			return fmt.Errorf("etcd %s to %s skips a minor version; go to %d.%d first", from, to, between.Major, between.Minor)
		}
	}
	return nil
}

// saveFirst takes a snapshot before the first member changes version or is taken over.
func (v *view) saveFirst() *Decision {
	target := v.target()
	adopting := v.good() == target && slices.ContainsFunc(v.stayingMembers(), func(n *cluster.Node) bool { return n.Unmanaged })
	if target.Complete || v.rec.Saved >= target.Number || !adopting && target.Version == v.good().Version {
		return nil
	}
	reason := fmt.Sprintf("etcd is about to go from %s to %s", v.good().Version, target.Version)
	if adopting {
		reason = "quorate is about to take over"
	}
	fit := filter(v.stayingMembers(), func(n *cluster.Node) bool { return n.Votes() && v.reliable(n) && v.agent(n) != nil })
	if len(fit) == 0 {
		return wait("waiting for a healthy member to save a snapshot from")
	}
	return firstToAct(prefer(fit, not(v.arbiter), not(v.leads)), func(n *cluster.Node) *Decision {
		if why := v.noRoom(n, v.etcd(n).DBSize); why != "" {
			return stuck("a snapshot comes first, but %s", why)
		}
		if v.resting(n) > 0 {
			return wait("a snapshot comes first, and %s tries again in %s: %s", n.Name, rounded(v.resting(n)), n.Setback.Cause)
		}
		return v.edit().begin(cluster.Step{Kind: cluster.StepSnapshot, Revision: target.Number, Reason: reason}, n).write()
	})
}

func (v *view) carryOnSnapshot(n *cluster.Node) *Decision {
	step, a := v.rec.Step, v.agent(n)
	e := v.edit().finish(n, cluster.StepSnapshot)
	switch {
	case a == nil:
		return v.waitOrPutOff(n, "its agent does not answer")
	case a.Task.Step != step.Number:
		return actOn(n, Action{Kind: Snapshot}, "%s", v.describe(step))
	case !a.Task.Done:
		return wait("%s is saving a snapshot", n.Name).yielding(v.overdue(RestartPatience))
	case a.Task.Error != "":
		return e.setBack(n, a.Task.Error).warn("SnapshotFailed", n, "%s could not save a snapshot: %s", n.Name, a.Task.Error).write()
	}
	e.Saved = step.Revision
	return e.note("SnapshotSaved", n, "%s saved a snapshot in its state directory, before revision %d", n.Name, step.Revision).write()
}

// upgraded reports whether etcd has moved, or is about to move, its data beyond
// what a revision can open. It does so once every member runs a newer series.
func (v *view) upgraded(r *cluster.Revision) bool {
	series := r.Version.Series()
	for _, n := range v.members() {
		if s := v.etcd(n); s != nil && s.StorageVersion.Series().Compare(series) > 0 {
			return true
		}
	}
	older := slices.ContainsFunc(v.versions(), func(w cluster.Version) bool { return w.Series().Compare(series) <= 0 })
	return !older && v.leading().DowngradeTo.Series() != series
}

func (v *view) needsDowngrade() bool { return v.upgraded(v.target()) }

// cancelDowngrade ends a downgrade that the target no longer wants. While it is
// on, etcd turns away every joiner of the present version.
func (v *view) cancelDowngrade() *Decision {
	if to := v.leading().DowngradeTo; !to.IsZero() && to.Series().Compare(v.target().Version.Series()) < 0 {
		return v.act(Action{Kind: CancelDowngrade}, "cancel etcd's downgrade to %d.%d", to.Major, to.Minor)
	}
	return nil
}

func (v *view) downgradeFirst() *Decision {
	if !v.needsDowngrade() {
		return nil
	}
	if shaky := filter(v.members(), not(v.following)); len(shaky) > 0 {
		return wait("a downgrade needs every member: %s", v.blame(shaky))
	}
	reason := fmt.Sprintf("revision %d runs etcd %s", v.rec.Target, v.target().Version)
	return v.edit().begin(cluster.Step{Kind: cluster.StepDowngrade, Revision: v.rec.Target, Reason: reason}, nil).write()
}

func (v *view) carryOnDowngrade(*cluster.Node) *Decision {
	series := v.target().Version.Series()
	switch {
	case v.rec.Step.Revision != v.rec.Target:
		return v.putOff("revision %d is no longer the target", v.rec.Step.Revision)
	case !v.needsDowngrade():
		e := v.edit()
		e.Step = nil
		return e.note("DowngradePrepared", nil, "every member's data can be opened by etcd %d.%d", series.Major, series.Minor).write()
	case v.leading().DowngradeTo.Series() != series && v.storageSettling():
		return wait("waiting for etcd to settle its storage version").yielding(v.overdue(RestartPatience))
	case v.leading().DowngradeTo.Series() != series:
		return v.act(Action{Kind: EnableDowngrade, Version: series}, "%s", v.describe(v.rec.Step)).yielding(v.overdue(RestartPatience))
	}
	return wait("waiting for every member to convert its data for etcd %d.%d", series.Major, series.Minor).yielding(v.overdue(RestartPatience))
}

// storageSettling reports whether a member's storage version has yet to rise to
// that of the cluster. For up to 4 s after a founding or an upgrade it is still
// the old one, which would pass for the end of a downgrade.
func (v *view) storageSettling() bool {
	return slices.ContainsFunc(v.members(), func(n *cluster.Node) bool {
		s := v.etcd(n)
		lower := func(w cluster.Version) bool { return w.Series().Compare(s.StorageVersion.Series()) <= 0 }
		return s != nil && !s.StorageVersion.IsZero() && !slices.ContainsFunc(v.versions(), lower)
	})
}
