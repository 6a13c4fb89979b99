package plan

import (
	"fmt"
	"slices"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
)

// A drain is a hold that takes no slot: a cordoned node may go down at any moment,
// so only repair takes another voter down. Its own steps go on, and the guards'
// budget holds up its drain for no longer than they last.

// cordoned reports whether a node is being drained. Once it is leaving, its flag
// is no longer kept up.
func cordoned(n *cluster.Node) bool { return n.Cordoned && n.Leaving == "" && !removing(n) }

const (
	cordonEvent = "NodeCordoned"
	// evictionRush is how long leadership stays after a cordon. etcd drops writes while it
	// moves, and one failed eviction fails `kubectl drain`, which evicts at once and then every 5 s.
	evictionRush = 2 * time.Second
)

func (v *view) justCordoned(n *cluster.Node) bool {
	return slices.ContainsFunc(v.rec.Events, func(e cluster.Event) bool {
		return e.Kind == cordonEvent && e.Node == n.Name && v.since(e.Time).Abs() < evictionRush
	})
}

// cordonHolds says which cordon keeps a node's voter in service, or returns nothing.
func (v *view) cordonHolds(n *cluster.Node) string {
	drained := filter(without(v.voters(), n), cordoned)
	switch {
	case !n.Votes() || len(drained) == 0:
		return ""
	case len(drained) == 1:
		return fmt.Sprintf("%s is cordoned, and may go down; run `kubectl uncordon %[1]s` when it is back", drained[0].Name)
	}
	return names(drained) + " are cordoned, and may go down; run `kubectl uncordon` when they are back"
}

// removeUnhurried is remove, where the removal mends nothing while the member serves.
func (v *view) removeUnhurried(n *cluster.Node, why string) *Decision {
	if cordon := v.cordonHolds(n); cordon != "" && !v.unhealthy(n) {
		return wait("%s is due to be removed, but %s", n.Name, cordon)
	}
	return v.remove(v.edit(), n, why)
}

func (v *view) cordonedVoters() *problem {
	drained := filter(v.voters(), cordoned)
	if len(drained) == 0 || len(v.voters()) == 1 {
		return nil
	}
	return &problem{
		reason:  "NodeCordoned",
		message: "planned work on the other voters waits for the cordon of " + names(drained) + "; repairs go on",
		advice:  "end it with `kubectl uncordon` or, if Kubernetes is down or the operator gone, with `quorate maintenance end`",
	}
}
