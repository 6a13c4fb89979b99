package plan

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/cluster"
)

func runs(r *cluster.Revision, config v1alpha1.EtcdConfig, version cluster.Version) bool {
	return r.Version == version && equality.Semantic.DeepEqual(r.Config, config)
}

func (a *admission) apply(req Apply) error {
	if req.Base != nil && !req.Base.InForce(a.v.rec) {
		return ErrStaleBase
	}
	config := req.Spec.Etcd
	if config.Image == "" { // Whatever runs now, also on nodes that join later.
		config.Image = a.v.target().Config.Image
	}
	sameEtcd := runs(a.v.target(), config, req.Version)
	a.goal = Goal{Kind: Applied, Number: a.Target}
	if sameEtcd && equality.Semantic.DeepEqual(a.Spec, req.Spec) {
		return a.already("the spec is unchanged")
	}
	a.Spec = req.Spec
	a.note("SpecApplied", nil, "%s applied a new spec", a.by)
	if sameEtcd {
		return nil
	}
	for _, r := range slices.Backward(a.Revisions) {
		if !runs(&r, config, req.Version) {
			continue
		}
		if r.Failed != nil && !req.Retry {
			return fmt.Errorf("this is revision %d again, which failed on %s: %s (if the cause is gone, apply with --retry)", r.Number, r.Failed.Node, r.Failed.Cause)
		}
		break
	}
	if err := a.v.checkQuota(config); err != nil {
		return err
	}
	return a.revise(config, req.Version, a.by+" applied it")
}

func (a *admission) rollback(to int64) error {
	r, err := RollbackTarget(a.v.rec, to)
	if err != nil {
		return err
	}
	if runs(a.v.target(), r.Config, r.Version) {
		a.goal = Goal{Kind: Applied, Number: a.Target}
		return a.already("revision %d, the target, is the same as revision %d", a.Target, r.Number)
	}
	reason := fmt.Sprintf("%s rolled back to revision %d", a.by, r.Number)
	failed := a.v.badRevision()
	if begun := a.v.unrecordedRollback(); begun != nil && begun.To == r.Number {
		failed = begun.Failed
	} else if err := a.v.checkQuota(r.Config); err != nil { // Members that have gone back have the smaller quota anyway.
		return err
	}
	if failed != nil && failed.Revision != r.Number {
		a.condemn(*failed)
	}
	return a.revise(r.Config, r.Version, reason)
}

// checkQuota returns an error if settings would leave a member's data no room.
func (v *view) checkQuota(config v1alpha1.EtcdConfig) error {
	for _, n := range v.members() {
		if s := v.etcd(n); s != nil && s.DBSizeInUse > config.QuotaBytes() && config.QuotaBytes() < v.quota(n) {
			return fmt.Errorf("a quota of %s is less than the %s of data on %s, and would stop all writes", size(config.QuotaBytes()), size(s.DBSizeInUse), n.Name)
		}
	}
	return nil
}

func (a *admission) revise(config v1alpha1.EtcdConfig, version cluster.Version, reason string) error {
	if err := a.v.checkVersion(version); err != nil {
		return err
	}
	a.addRevision(config, version, reason)
	a.clearObstacles()
	a.goal = Goal{Kind: Applied, Number: a.Target}
	a.disrupts()
	return nil
}
