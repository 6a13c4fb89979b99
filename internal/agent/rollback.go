package agent

import "quorate.dev/quorate/internal/agentapi"

func (a *agent) rollbackRoutes(s *agentapi.Server) {
	agentapi.Merge.Handle(s, inCluster(a, (*tenure).merge))
	agentapi.CoordinateMerge.Handle(s, inCluster(a, (*tenure).coordinateMerge))
}
