package agent

import "quorate.dev/quorate/internal/agentapi"

func (a *agent) volumeRoutes(*agentapi.Server) {}
