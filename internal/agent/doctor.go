package agent

import (
	"context"

	"quorate.dev/quorate/internal/agentapi"
	"quorate.dev/quorate/internal/reach"
)

func (a *agent) doctorRoutes(s *agentapi.Server) {
	reach.Call.Handle(s, inCluster(a, (*tenure).visitOthers))
}

func (t *tenure) visitOthers(ctx context.Context, _ none) ([]reach.Trip, error) {
	visitor := reach.Visitor{ID: t.identity.ID, Record: t.replica.Get().Record, Secrets: t.secrets, TLS: t.site.Load().layout.TLSFiles}
	return visitor.Visit(ctx), nil
}
