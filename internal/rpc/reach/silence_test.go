package reach

import (
	"context"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/rpc"
)

func TestWhyAnAgentIsSilent(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	port := netip.MustParseAddrPort(listener.Addr().String()).Port()
	check := func(ctx context.Context, address cluster.Address, err error, want string) {
		t.Helper()
		if got := WhySilent(ctx, address, err); !strings.Contains(got, want) {
			t.Errorf("%v is explained as %q, without %q", err, got, want)
		}
	}

	// The listener stands for etcd's peer port, and the lab has a real firewall.
	dropped := &net.OpError{Op: "dial", Err: os.ErrDeadlineExceeded}
	member := cluster.Address{Host: "127.0.0.1", Port: port - 1}
	check(t.Context(), member, dropped, "a firewall is in the way")
	over, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	check(over, member, dropped, "off or out of reach")

	// Now it stands for an agent that is frozen, and then gone.
	agent := cluster.Address{Host: "127.0.0.1", Port: port - 3}
	short, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err = rpc.OpenChannel(short, agent)
	check(t.Context(), agent, err, "does not answer as an agent does")
	if err := listener.Close(); err != nil {
		t.Fatal(err)
	}
	_, err = rpc.OpenChannel(t.Context(), agent)
	check(t.Context(), agent, err, "no agent runs there")
}
