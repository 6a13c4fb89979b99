package plugin

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"quorate.dev/quorate/internal/remote"
	"quorate.dev/quorate/internal/sys/pace"
)

const (
	// startPatience is how long a command may take to reach its node, and
	// viewPatience the same for one that Kubernetes can answer instead.
	startPatience = 30 * time.Second
	viewPatience  = 6 * time.Second
	// leavePatience is how long Ctrl-C may take to get there.
	leavePatience = 10 * time.Second
	// quietFor is how long a loss of contact goes unmentioned.
	quietFor   = 3 * time.Second
	retryPause = 250 * time.Millisecond
)

// call is one command on its way through the gateway.
type call struct {
	*app

	kube  kube
	role  remote.Role
	files *inbox
	// patience is how long the first exchange is tried.
	patience time.Duration

	token  string
	minted time.Time
	next   remote.Exchange
	// began is set once the node has answered.
	began bool
	// answers has a line when one is typed after a question.
	answers chan string
}

// run starts the command, and passes its output on until it ends. The end of ctx interrupts it.
func (c *call) run(ctx context.Context, command remote.Command) error {
	if err := c.renewToken(ctx); err != nil {
		return err
	}
	node, err := c.chooseNode(ctx)
	if err != nil {
		return err
	}
	command.By = c.kube.user(ctx)
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	c.next, c.answers = remote.Exchange{Node: node, ID: rand.Text(), Start: &command}, make(chan string, 1)
	for {
		output, err := c.persist(ctx)
		if err != nil {
			return err
		}
		c.began, c.patience = true, remote.Abandoned
		c.next.Start, c.next.Answer, c.next.Seen = nil, nil, c.next.Seen+len(output.Pieces)
		for _, p := range output.Pieces {
			if p.Kind == remote.Exit {
				return c.finish(p.Code)
			}
			if err := c.take(p); err != nil {
				c.leave(ctx)
				return err
			}
		}
	}
}

func (c *call) chooseNode(ctx context.Context) (string, error) {
	if c.node != "" {
		return c.node, nil
	}
	etcd, err := c.kube.etcd(ctx)
	names := nodesOf(etcd)
	if err == nil && len(names) == 0 {
		err = errors.New("the Etcd resource lists no member yet")
	}
	if err != nil {
		return "", fmt.Errorf("%w; --node names a node without it", err)
	}
	return names[0], nil
}

func (c *call) renewToken(ctx context.Context) error {
	if c.token != "" && time.Since(c.minted) < remote.TokenLifetime/2 {
		return nil
	}
	token, err := c.kube.token(ctx, c.role)
	if err == nil {
		c.token, c.minted = token, time.Now()
	}
	return err
}

// persist repeats the next exchange until it is answered or refused.
func (c *call) persist(ctx context.Context) (remote.Output, error) {
	var failure error
	for since, told := time.Now(), false; ; {
		if ctx.Err() != nil && !c.next.Interrupt {
			c.next.Interrupt, since = true, time.Now()
		}
		left := c.patience - time.Since(since)
		if c.next.Interrupt {
			left = leavePatience - time.Since(since)
		}
		if left <= 0 {
			return remote.Output{}, c.lost(failure)
		}
		output, err := c.try(ctx, left)
		switch {
		case err == nil || apierrors.IsBadRequest(err):
			return output, err
		case refused(err) && !c.began: // Later it may be an API server that has just restarted, and knows no roles yet.
			return output, err
		case errors.Is(err, context.Canceled):
			continue
		case !told && c.began && time.Since(since) > quietFor:
			told = true
			c.sayf("waiting to hear from %s again: %s", c.next.Node, err)
		}
		if failure == nil || !errors.Is(err, context.DeadlineExceeded) {
			failure = err
		}
		pace.Sleep(context.WithoutCancel(ctx), retryPause)
	}
}

// lost hides the cause's type: the API server did answer at first, so the command may have begun.
func (c *call) lost(cause error) error {
	if c.began {
		return fmt.Errorf("lost contact with %s; a change that was recorded goes on, and `kubectl quorate status` shows it: %v", c.next.Node, cause) //nolint:errorlint // See above.
	}
	return fmt.Errorf("cannot reach the agent on %s by way of port %d of the control-plane nodes: %v", c.next.Node, remote.Port, cause) //nolint:errorlint // See above.
}

// try makes the exchange once. Ctrl-C or an answer cancels it, so that the next carries the news.
func (c *call) try(ctx context.Context, limit time.Duration) (remote.Output, error) {
	if !c.began {
		limit = min(limit, startPatience/3) // The API server may have picked a dead node's gateway.
	}
	attempt, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	if !c.next.Interrupt {
		defer context.AfterFunc(ctx, cancel)()
	}
	typed := make(chan *string)
	go func() {
		select {
		case line := <-c.answers:
			cancel()
			typed <- &line
		case <-attempt.Done():
			typed <- nil
		}
	}()
	var output remote.Output
	err := c.renewToken(attempt)
	if err == nil {
		output, err = c.kube.exchange(attempt, c.token, c.next)
	}
	cancel()
	if line := <-typed; line != nil {
		c.next.Answer = line
		return remote.Output{}, context.Canceled
	}
	return output, err
}

func (c *call) take(p remote.Piece) (err error) {
	switch p.Kind {
	case remote.Stdout:
		_, err = c.out.Write(p.Data)
	case remote.Stderr:
		_, _ = c.err.Write(p.Data) // The work matters more than its progress.
	case remote.Question:
		go func() {
			line, err := bufio.NewReader(c.in).ReadString('\n')
			if err != nil {
				line = ""
			}
			c.answers <- line
		}()
	case remote.File:
		err = c.files.begin(p.Name, p.Mode)
	case remote.Content:
		err = c.files.add(p.Data)
	default:
		err = fmt.Errorf("the node sends %q, which this plugin does not know; upgrade it", p.Kind)
	}
	return err
}

func (c *call) finish(code int) error {
	if code != 0 {
		return exitError(code)
	}
	return c.files.keep(c.out)
}

// leave interrupts a command whose output has nowhere to go. If that fails, the node does it later.
func (c *call) leave(ctx context.Context) {
	c.next.Interrupt = true
	_, _ = c.try(ctx, quietFor)
}
