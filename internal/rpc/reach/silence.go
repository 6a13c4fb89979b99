package reach

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
)

// Refused reports whether a machine answered that nothing listens on a port.
func Refused(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }

// WhySilent explains the error of a connection to the agent at an address. A
// firewall shows in that etcd's port beside it does answer.
func WhySilent(ctx context.Context, address cluster.Address, err error) string {
	if Refused(err) {
		return "the connection is refused, so no agent runs there, or a firewall rejects the port"
	}
	if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "dial" {
		return fmt.Sprintf("something listens, but does not answer as an agent does (%s)", cause(err))
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, port, _ := net.SplitHostPort(address.Agent()) // An Address made it.
	if knock(ctx, address.Peer()) == nil {
		return fmt.Sprintf("a firewall is in the way (%s, while etcd's peer port answers): open TCP port %s between the nodes, and %d for Prometheus", cause(err), port, address.MetricsPort())
	}
	return fmt.Sprintf("the machine is off or out of reach (%s, and etcd's peer port is silent too)", cause(err))
}
