package agent

import "quorate.dev/quorate/internal/agentapi"

func (a *agent) resetRoutes(*agentapi.Server) {}
