package plan

import (
	"slices"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
)

// apiServerPatience is how long an API server may take to come back before a person is needed.
const apiServerPatience = 5 * time.Minute

// apiServer returns what the node's agent says of the API server beside it, or nil.
func (v *view) apiServer(n *cluster.Node) *cluster.APIServer {
	if a := v.agent(n); a != nil {
		return a.APIServer
	}
	return nil
}

// staleAPIServers returns the nodes whose API server is due for a restart.
func (v *view) staleAPIServers() []*cluster.Node {
	return v.nodes(func(n *cluster.Node) bool {
		return v.apiServer(n) != nil && v.apiServer(n).Stale != "" && n.Leaving == ""
	})
}

// apiServersCurrent reports whether no API server's restart is due or under way.
func (v *view) apiServersCurrent() bool {
	return len(v.staleAPIServers()) == 0 && (v.rec.Step == nil || v.rec.Step.Kind != cluster.StepAPIServer)
}

func (v *view) apiServerDown(n *cluster.Node) bool {
	return v.apiServer(n) != nil && !v.apiServer(n).Ready
}

func tied(n *cluster.Node) bool { return n.Tied && counts(n) }

func (v *view) syncTies() *Decision {
	for _, n := range v.nodes(func(n *cluster.Node) bool { return v.apiServer(n) != nil && v.apiServer(n).Local != n.Tied }) {
		e := v.edit()
		e.Node(n.ID).Tied = !n.Tied
		e.says = "note which members the API server on " + n.Name + " uses"
		return e.write()
	}
	return nil
}

// restartAPIServers waits for etcd to be calm, because each restart is dear and
// the next change of membership may ask for another.
func (v *view) restartAPIServers() *Decision {
	if !v.rolledOut() || len(v.learners()) > 0 {
		return nil
	}
	return firstToAct(prefer(v.staleAPIServers(), v.apiServerDown), func(n *cluster.Node) *Decision {
		if why := v.cannotRestartAPIServer(n); why != "" {
			return wait("the API server on %s is due to restart, but %s", n.Name, why)
		}
		return v.edit().begin(cluster.Step{Kind: cluster.StepAPIServer, Reason: v.apiServer(n).Stale}, n).write()
	})
}

func (v *view) cannotRestartAPIServer(n *cluster.Node) string {
	others := without(v.stayingMembers(), n)
	switch down, shaky := filter(others, v.apiServerDown), filter(others, not(v.reliable)); {
	case v.apiServerDown(n):
		return ""
	case v.cordonHolds(n) != "":
		return v.cordonHolds(n)
	case len(shaky) > 0:
		return v.blame(shaky)
	case len(down) > 0:
		return "the one on " + down[0].Name + " is not ready"
	case slices.ContainsFunc(others, func(m *cluster.Node) bool { return v.agent(m) == nil }):
		return "not every agent answers"
	}
	return ""
}

func (v *view) carryOnAPIServer(n *cluster.Node) *Decision {
	step, s := v.rec.Step, v.apiServer(n)
	yields := v.overdue(RestartPatience) || n.Leaving != "" || slices.ContainsFunc(v.members(), v.unhealthy)
	switch {
	case v.agent(n) == nil:
		return wait("waiting for the agent on %s, which is due to restart the API server", n.Name).yielding(yields)
	case s == nil:
		return v.putOff("%s no longer has an API server", n.Name)
	case s.Stale == "" && s.Ready:
		return v.edit().finish(n, cluster.StepAPIServer).note("APIServerRestarted", n, "the API server on %s is back", n.Name).write()
	case s.Stale != "" && s.Step != step.Number:
		if why := v.cannotRestartAPIServer(n); why != "" {
			return v.waitOrPutOff(n, why)
		}
		return actOn(n, Action{Kind: RestartAPIServer}, "%s", v.describe(step))
	case s.Stale != "" && s.Ready && v.overdue(RestartPatience):
		return v.putOff("the API server on %s needs another restart", n.Name)
	case v.overdue(apiServerPatience):
		return stuck("the API server on %s has not come back from its restart; see its log", n.Name).yielding(true)
	}
	return wait("waiting for the API server on %s to come back", n.Name).yielding(yields)
}
