package plan

import (
	"cmp"
	"time"

	"quorate.dev/quorate/internal/cluster"
)

// behindTrust returns the nodes whose certificates do not yet follow the
// record. An absent spare is not waited for: it catches up before it is added.
func (v *view) behindTrust() []*cluster.Node {
	return v.nodes(func(n *cluster.Node) bool {
		if a := v.agent(n); a != nil {
			return a.Trust < v.rec.Trust.Generation
		}
		return n.Member != 0 && !n.Agentless && n.Doomed == ""
	})
}

// bookTrust moves a CA rotation to its next phase once every node has done its
// part. The restarts that a phase needs are rollOut's.
func (v *view) bookTrust() *Decision {
	if !v.rotating() || len(v.behindTrust()) > 0 || !v.rolledOut() || !v.apiServersCurrent() {
		return nil
	}
	e := v.edit()
	switch t := &e.Trust; t.Phase {
	case cluster.TrustingBoth:
		t.Phase, t.Signer, t.Other = cluster.SwitchingLeaves, *t.Other, new(t.Signer)
		t.Generation++
		e.note("CARotation", nil, "every member trusts both CAs; certificates now come from the new one")
	case cluster.SwitchingLeaves:
		t.Phase = cluster.Switched
		e.note("CARotation", nil, "every certificate comes from the new CA; the old one is trusted until `quorate certs rotate --ca --finish`")
	default:
		t.Phase = cluster.NotRotating
		e.note("CARotation", nil, "no member trusts the old CA any more")
	}
	return e.write()
}

// rotating reports whether a CA rotation is under way and waits for no person.
func (v *view) rotating() bool {
	return v.rec.Trust.Phase != cluster.NotRotating && v.rec.Trust.Phase != cluster.Switched
}

// rotateCA starts a rotation when the CA has a third of its life left.
func (v *view) rotateCA() *Decision {
	t := v.rec.Trust
	if v.rotating() {
		behind := v.behindTrust()
		if len(behind) == 0 {
			return nil
		}
		_, why := v.health(behind[0])
		return wait("the CA rotation waits for %s (%s)", names(behind), cmp.Or(why, "writing certificates"))
	}
	if t.Signer.NotAfter.Sub(v.now) > t.Signer.NotAfter.Sub(t.Signer.NotBefore)/3 || t.Signer.NotAfter.IsZero() {
		return nil
	}
	if err := v.checkRotation(); err != nil {
		return stuck("the CA expires on %s, but %s", t.Signer.NotAfter.Format(time.DateOnly), err)
	}
	return v.act(Action{Kind: RenewCA}, "rotate the CA, which expires on %s", t.Signer.NotAfter.Format(time.DateOnly))
}
