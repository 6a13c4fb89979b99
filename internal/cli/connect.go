package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"time"

	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/pace"
	"quorate.dev/quorate/internal/sys/store"
)

const (
	// answerTimeout bounds a call that an agent answers from what it knows.
	answerTimeout = 5 * time.Second
	// headStart is how long a node of a local cluster has before the next is preferred.
	headStart = 300 * time.Millisecond
	// startGrace is how long an agent that was just started may take to listen.
	startGrace = 3 * time.Second
	retryPause = 20 * time.Millisecond
)

// node is an agent that has answered, and what it said of itself.
type node struct {
	*rpc.Client
	rpc.Description
	dir store.Dir
}

func dial(ctx context.Context, dir store.Dir) (*node, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	n := &node{Client: rpc.Dial(dir), dir: dir}
	var err error
	if n.Description, err = read(ctx, n, rpc.Describe, rpc.None{}); err != nil {
		return nil, err
	}
	return n, nil
}

// read makes a call that changes nothing, and for a while makes it again if an agent
// holds the lock. An agent locks before it listens, and hangs up when it starts over.
func read[Req, Reply any](ctx context.Context, n *node, call rpc.Call[Req, Reply], req Req) (Reply, error) {
	for began := time.Now(); ; {
		reply, err := call.Do(ctx, n.Client, req)
		if !rpc.Unavailable(err) || time.Since(began) > answerTimeout || !store.OS.Locked(n.dir.AgentLock()) || !pace.Sleep(ctx, retryPause) {
			return reply, err
		}
	}
}

// agent connects to the node's agent. In a local cluster that is the first
// node that answers and belongs to the cluster, so that any may be killed,
// frozen or removed.
func (a *app) agent(ctx context.Context) (*node, error) {
	type answer struct {
		node *node
		err  error
	}
	dirs := a.dirs()
	answers := make(chan answer, len(dirs))
	var idle *node
	var failure error
	for asked, answered := 0, 0; answered < len(dirs); {
		var next <-chan time.Time
		if asked < len(dirs) {
			go func(dir store.Dir) {
				n, err := dial(ctx, dir)
				answers <- answer{n, err}
			}(dirs[asked])
			asked, next = asked+1, time.After(headStart)
		}
		select {
		case <-next:
		case got := <-answers:
			if answered++; got.err == nil && got.node.Record != nil {
				return got.node, nil
			}
			idle, failure = cmp.Or(idle, got.node), cmp.Or(failure, got.err)
		}
	}
	if idle != nil {
		return idle, nil
	}
	return nil, failure
}

// agentWithin is agent for a command that may follow hard on the agent's start.
func (a *app) agentWithin(ctx context.Context, grace time.Duration) (*node, error) {
	for began := time.Now(); ; {
		n, err := a.agent(ctx)
		if !rpc.Unavailable(err) || time.Since(began) > grace || !pace.Sleep(ctx, retryPause) {
			return n, err
		}
	}
}

// member is agent for a command that needs a cluster.
func (a *app) member(ctx context.Context) (*node, error) {
	n, err := a.agent(ctx)
	if err == nil && n.Report.Standby != "" {
		return nil, errors.New(n.Report.Standby)
	}
	if err == nil && n.Record == nil {
		return nil, noCluster(n.dir)
	}
	return n, err
}

// ask reads from the agent that connect finds.
func ask[Req, Reply any](ctx context.Context, connect func(context.Context) (*node, error), call rpc.Call[Req, Reply], req Req) (none Reply, _ error) {
	n, err := connect(ctx)
	if err != nil {
		return none, err
	}
	return read(ctx, n, call, req)
}

func noCluster(dir store.Dir) error {
	return fmt.Errorf("the node in %s belongs to no cluster; found one with `quorate init`, or enter one with `quorate join`", dir)
}

// person says who runs this command, for the events.
func (n *node) person() string { return person() + " on " + n.Report.Name }

// personVariable names the person at a workstation.
const personVariable = "QUORATE_PERSON"

func person() string {
	name := cmp.Or(os.Getenv(personVariable), os.Getenv("SUDO_USER"))
	if u, err := user.Current(); name == "" && err == nil {
		name = u.Username
	}
	return fmt.Sprintf("%.32s", cmp.Or(clean(name), "a person"))
}
