package agent

import "quorate.dev/quorate/internal/agentapi"

func (a *agent) rollbackRoutes(*agentapi.Server) {}
