package agent

import (
	"context"
	"fmt"
	"strings"

	"quorate.dev/quorate/internal/remote"
	"quorate.dev/quorate/internal/rpc"
)

// serveRemote passes an exchange on at most once, since the API server picks any gateway.
func (a *agent) serveRemote(ctx context.Context, x remote.Exchange) (remote.Output, error) {
	if x.Node == "" || x.Node == a.Name {
		return a.Commands(ctx, x)
	}
	t := a.current.Load()
	if t == nil {
		return remote.Output{}, rpc.TryAgain(fmt.Errorf("%s belongs to no cluster, so it cannot reach %q", a.Name, x.Node))
	}
	var names []string
	for _, n := range t.replica.Get().Nodes {
		if n.Name == x.Node {
			x.Node = ""
			return rpc.Remote.Do(ctx, t.agents.At(t.observer.AgentAddress(n)), x)
		}
		names = append(names, n.Name)
	}
	return remote.Output{}, fmt.Errorf("no node is named %q; there are %s", x.Node, strings.Join(names, ", "))
}
