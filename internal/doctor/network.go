package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/agentapi"
	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/internal/etcd"
	"quorate.dev/quorate/internal/pki"
	"quorate.dev/quorate/internal/plan"
)

const (
	visitTimeout = 3 * time.Second
	// tries is how often a round trip is timed; the quickest counts.
	tries = 3
	// etcd complains of clocks that differ by more than goodSkew, and beyond
	// badSkew tokens and short certificates stop working.
	goodSkew, badSkew = time.Second, plan.MaxSkew
)

// trip is what a visit to another node found.
type trip struct {
	name    string
	address cluster.Address
	// agentErr and peerErr say why its agent and its member's peer port failed.
	agentErr, peerErr error
	rtt               time.Duration
	// skew is how far its clock is ahead; nil if it could not be asked.
	skew *time.Duration
}

func (n Node) visit(ctx context.Context) []trip {
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	var known []cluster.Node
	if n.Record != nil {
		known = slices.DeleteFunc(slices.Clone(n.Record.Nodes), func(other cluster.Node) bool { return other.ID == n.ID })
	}
	trips := make([]trip, len(known)+len(n.Peers))
	var wg sync.WaitGroup
	for i, other := range known {
		t := &trips[i]
		t.name, t.address = other.Name, other.Address
		if !other.Agentless {
			wg.Go(func() { t.agentErr = n.askAgent(ctx, t) })
		}
		if other.Member != 0 {
			wg.Go(func() { t.peerErr = n.askMember(ctx, other.Address) })
		}
	}
	for i, address := range n.Peers {
		t := &trips[len(known)+i]
		t.name, t.address = address.Host, address
		wg.Go(func() { t.rtt, t.agentErr = knock(ctx, address.Agent()) })
		wg.Go(func() { _, t.peerErr = knock(ctx, address.Peer()) })
	}
	wg.Wait()
	return trips
}

func (n Node) askAgent(ctx context.Context, t *trip) error {
	credential, err := pki.NewNodeCredential(n.Secrets, n.ID)
	if err != nil {
		return err
	}
	agents := agentapi.NewNetwork(credential.ClientTLS())
	defer agents.Close()
	for range tries + 1 { // The first pays for the handshake.
		sent := time.Now()
		report, err := agentapi.Report.Do(ctx, agents.At(t.address), agentapi.Caller{})
		if err != nil && t.skew == nil {
			return err
		}
		if rtt := time.Since(sent); err == nil && (t.skew == nil || rtt < t.rtt) {
			t.rtt, t.skew = rtt, new(report.Time.Sub(sent.Add(rtt/2)))
		}
	}
	return nil
}

// askMember calls a member as this node's member would, so that it tries the
// path, both certificates and the names in them.
func (n Node) askMember(ctx context.Context, address cluster.Address) error {
	roots, err := pki.ReadPool(n.TLS.CA)
	if err != nil {
		return err
	}
	pair, err := pki.LoadPair(cmp.Or(n.TLS.PeerClient, n.TLS.Peer))
	if err != nil {
		return err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, Certificates: []tls.Certificate{*pair}}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address.PeerURL()+"/version", nil)
	if err != nil {
		return err
	}
	reply, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return err
	}
	return reply.Body.Close()
}

// knock times a connection to a node on which nothing need run yet: a refusal
// makes the same trip.
func knock(ctx context.Context, hostPort string) (time.Duration, error) {
	var best time.Duration
	for range tries {
		sent := time.Now()
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", hostPort)
		if err == nil {
			err = conn.Close()
		}
		if err != nil && !errors.Is(err, syscall.ECONNREFUSED) {
			return 0, fmt.Errorf("cannot reach %s: %s", hostPort, etcd.Cause(err))
		}
		best = min(cmp.Or(best, visitTimeout), time.Since(sent))
	}
	return best, nil
}

func network(trips []trip) []Finding {
	const c check = "peers"
	if len(trips) == 0 {
		return nil
	}
	var findings []Finding
	for _, t := range trips {
		advice := fmt.Sprintf("run doctor on %s too, and check that no firewall blocks TCP to %s, %s or %s", t.name, t.address, t.address.Peer(), t.address.Agent())
		switch {
		case t.peerErr != nil:
			findings = append(findings, c.failf(advice, "the peer port of %s (%s) does not answer: %s", t.name, t.address.Peer(), etcd.Cause(t.peerErr))...)
		case t.agentErr != nil:
			findings = append(findings, c.failf(advice, "%s: %v", t.name, t.agentErr)...)
		}
	}
	far := farthest(trips)
	return c.orOKf(findings, "every other node can be reached; the longest round trip is %s, to %s", brief(far.rtt), far.name)
}

func farthest(trips []trip) trip {
	return slices.MaxFunc(append([]trip{{}}, trips...), func(a, b trip) int { return cmp.Compare(a.rtt, b.rtt) })
}

func clocks(trips []trip) []Finding {
	const c, advice = check("clock"), "run a time service, such as chrony or systemd-timesyncd, on every node"
	var findings []Finding
	measured := false
	for _, t := range trips {
		if t.skew == nil {
			continue
		}
		measured = true
		report, side := c.warnf, "ahead of"
		if *t.skew < 0 {
			side = "behind"
		}
		if t.skew.Abs() > badSkew {
			report = c.failf
		}
		if t.skew.Abs() > goodSkew+t.rtt/2 {
			findings = append(findings, report(advice, "clock skew: %s is %s %s this node", t.name, t.skew.Abs().Round(100*time.Millisecond), side)...)
		}
	}
	if measured {
		return c.orOKf(findings, "the clocks of the nodes that answered are within %s of this one", goodSkew)
	}
	if state, err := unix.Adjtimex(new(unix.Timex)); len(trips) > 0 && err == nil && state == unix.TIME_ERROR {
		return c.warnf(advice, "the kernel says that nothing keeps this node's clock right")
	}
	return nil
}

// timing holds the heartbeat to the slower of the disk and the network, since a
// follower syncs before it answers.
func timing(config v1alpha1.EtcdConfig, d disk, trips []trip) []Finding {
	const c, step, longest = check("timing"), 50 * time.Millisecond, 5 * time.Second
	heartbeat, slowest, what := config.HeartbeatOrDefault(), d.p99, "an fsync"
	if far := farthest(trips); far.rtt > slowest {
		slowest, what = far.rtt, "the round trip to "+far.name
	}
	if slowest <= heartbeat {
		return c.okf("a heartbeat of %s and an election timeout of %s suit this node", heartbeat, config.ElectionTimeoutOrDefault())
	}
	better := min((slowest*3/2 + step - 1).Truncate(step), longest)
	return c.warnf(fmt.Sprintf("set spec.etcd.heartbeat to %s and spec.etcd.electionTimeout to %s", better, 10*better),
		"%s takes %s, longer than the heartbeat of %s", what, brief(slowest), heartbeat)
}
