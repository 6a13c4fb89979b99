package plan

import (
	"errors"
	"fmt"

	"quorate.dev/quorate/internal/core/cluster"
)

func (a *admission) rotateLeaves() error {
	a.Trust.Generation++
	a.Trust.Keys++
	a.goal = Goal{Kind: Rotated, Number: a.Trust.Generation}
	a.note("CertificatesRequested", nil, "%s asked for new certificates and keys on every node", a.by)
	return nil
}

// checkRotation returns an error if a CA rotation cannot start.
func (v *view) checkRotation() error {
	if v.underClusterAPI() {
		return errClusterAPIHoldsCA
	}
	if strangers := v.nodes(func(n *cluster.Node) bool { return n.Agentless }); len(strangers) > 0 {
		return fmt.Errorf("a new CA would cut off %s, where no agent runs; remove that first", names(strangers))
	}
	if t := v.rec.Trust; t.Phase == cluster.Switched && t.Other.NotAfter.After(v.now) {
		return errors.New("the last rotation still trusts the old CA; run `quorate certs rotate --ca --finish` first")
	}
	return nil
}

func (a *admission) rotateCA(to cluster.Authority) error {
	a.goal = Goal{Kind: Rotated, Number: a.Trust.Generation}
	switch a.Trust.Phase {
	case cluster.TrustingBoth, cluster.Trusted, cluster.SwitchingLeaves:
		return a.already("a CA rotation is already under way")
	case cluster.DroppingOld:
		return errors.New("the last rotation is still dropping its old CA; wait for it with `quorate wait`")
	case cluster.NotRotating, cluster.Switched:
	}
	if err := a.v.checkRotation(); err != nil {
		return err
	}
	a.retrust(cluster.TrustingBoth, &to)
	a.goal.Number = a.Trust.Generation
	a.disrupts()
	a.note("CARotation", nil, "%s started a CA rotation; the members restart to trust both CAs", a.by)
	return a.unpaused()
}

func (a *admission) finishCA() error {
	if a.v.awaitsFinish() && a.v.underClusterAPI() {
		return errClusterAPIHoldsCA
	}
	a.goal = Goal{Kind: Rotated, Number: a.Trust.Generation}
	switch a.Trust.Phase {
	case cluster.DroppingOld:
		return a.already("the old CA is already being dropped")
	case cluster.NotRotating:
		return errors.New("there is no CA rotation to finish; `quorate certs rotate --ca` starts one")
	case cluster.TrustingBoth, cluster.SwitchingLeaves:
		if a.Trust.Finishing {
			return a.already("the rotation is already being finished")
		}
		return errors.New("not every certificate comes from the new CA yet; `quorate status` says what the rotation waits for")
	case cluster.Trusted:
		a.switchLeaves().Trust.Finishing = true
	case cluster.Switched:
		a.retrust(cluster.DroppingOld, nil)
	}
	a.goal.Number = a.Trust.Generation
	a.disrupts()
	a.warnings = append(a.warnings, "clients whose certificate or bundle comes from the old CA will be refused; `quorate certs issue` makes new ones")
	a.note("CARotation", nil, "%s finished the CA rotation; the members restart without the old CA", a.by)
	return a.unpaused()
}
