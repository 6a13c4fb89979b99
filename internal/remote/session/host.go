// Package session runs workstations' commands beside the agent, each as a
// process of its own, and holds their output until it is fetched.
package session

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"time"

	"quorate.dev/quorate/internal/remote"
	"quorate.dev/quorate/internal/sys/store"
)

const (
	// maxRunning bounds the processes that compete with etcd.
	maxRunning = 8
	// minID keeps an ID from being guessed.
	minID = 16
)

// Host holds one node's sessions.
type Host struct {
	dir store.Dir

	mu       sync.Mutex
	sessions map[key]*session
	started  int
}

// key keeps one role from the output of another.
type key struct {
	role remote.Role
	id   string
}

// NewHost returns a host that runs this program's hidden verb `remote` for a state directory.
func NewHost(dir store.Dir) *Host {
	return &Host{dir: dir, sessions: map[key]*session{}}
}

// Exchange starts the command unless it has been, and waits a few seconds for more of its output.
func (h *Host) Exchange(ctx context.Context, x remote.Exchange) (remote.Output, error) {
	s, err := h.find(x)
	if err != nil {
		return remote.Output{}, err
	}
	return s.exchange(ctx, x)
}

func (h *Host) find(x remote.Exchange) (*session, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	k := key{x.Role, x.ID}
	if s := h.sessions[k]; s != nil {
		s.lonely.Reset(remote.Abandoned)
		return s, nil
	}
	switch {
	case x.Start == nil:
		return nil, errors.New("the command has ended with its agent, or for want of contact; a change that was recorded goes on, and status shows it")
	case len(x.ID) < minID:
		return nil, fmt.Errorf("a command's ID must have at least %d characters", minID)
	case h.running() >= maxRunning:
		return nil, fmt.Errorf("%d commands from workstations run on this node already; wait for one, or choose another node with --node", maxRunning)
	}
	if err := x.Start.Check(x.Role); err != nil {
		return nil, err
	}
	// An agent that was killed leaves its commands' files behind.
	if h.started++; h.started == 1 {
		if err := os.RemoveAll(h.dir.Path("remote")); err != nil {
			slog.Warn("cannot remove the files of earlier commands", "error", err)
		}
	}
	s, err := start(h.dir, h.dir.Path("remote", strconv.Itoa(h.started)), x.Start)
	if err != nil {
		return nil, fmt.Errorf("cannot start the command: %w", err)
	}
	slog.Info("running a command for a workstation", "verb", x.Start.Verb, "role", x.Role, "by", x.Start.By)
	h.sessions[k] = s
	s.lonely = time.AfterFunc(remote.Abandoned, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.sessions, k)
		s.abandon()
	})
	return s, nil
}

func (h *Host) running() (count int) {
	for _, s := range h.sessions {
		if !s.ended.Load() {
			count++
		}
	}
	return count
}
