package agent

import "quorate.dev/quorate/internal/agentapi"

func (a *agent) doctorRoutes(*agentapi.Server) {}
