package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/store"
)

// dirLock is the agent's hold on its state directory: the lock and the socket.
type dirLock struct {
	*agent
	lock   store.Lock
	server *rpc.Server
	// closeSocket ends the calls on the latest socket.
	closeSocket context.CancelFunc
	// audited is when the files were last read, to find damage.
	audited time.Time
}

func (h *dirLock) takeLock() error {
	lock, err := h.Disk.Lock(h.Dir.AgentLock())
	if errors.Is(err, store.ErrLocked) {
		return fmt.Errorf("another agent is already running in %s", h.Dir)
	} else if err != nil {
		return fmt.Errorf("cannot use %s as the state directory: %w", h.Dir, err)
	}
	h.release()
	h.lock = lock
	return nil
}

func (h *dirLock) release() {
	if h.lock != nil {
		_ = h.lock.Close()
	}
}

func (h *dirLock) openSocket() error {
	l, err := h.Network.ListenToCommands(h.Dir)
	if err != nil {
		// The error's path names a descriptor, which differs at every try.
		for errors.Unwrap(err) != nil {
			err = errors.Unwrap(err)
		}
		err = fmt.Errorf("cannot open the agent's socket in %s: %w", h.Dir, err)
		h.noSocket.Store(new(err.Error()))
		return err
	}
	h.noSocket.Store(nil)
	if h.closeSocket != nil {
		h.closeSocket()
	}
	ctx, cancel := context.WithCancel(h.life)
	h.closeSocket = cancel
	h.run(func() error { return l.Serve(ctx, h.server) })
	return nil
}

// guard notices files that vanish under the agent. Otherwise the node would look
// healthy, answer no command, and not survive the agent's next restart.
func (h *dirLock) guard() error {
	for h.Clock.Beat(h.life, heartbeat) {
		// A node that enters or leaves a cluster adds and removes files itself.
		if !h.entering.TryLock() {
			continue
		}
		err := h.check()
		if h.entering.Unlock(); err != nil {
			return err
		}
	}
	return nil
}

func (h *dirLock) check() error {
	t, lockLost := h.current.Load(), h.lockLost()
	if lockLost && t == nil {
		return fmt.Errorf("%s was removed under the agent; start the agent again", h.Dir)
	}
	if lockLost {
		if h.Disk.Locked(h.Dir.AgentLock()) {
			return fmt.Errorf("another agent has taken over %s", h.Dir)
		}
		if err := h.takeLock(); err != nil {
			slog.Warn("cannot lock the state directory again", "error", err)
			return nil
		}
	}
	var restored bool
	restore := func(path string, write func() error) {
		if h.exists(path) {
			return
		}
		if err := write(); err != nil {
			slog.Warn("cannot put back a file that vanished", "file", path, "error", err)
		} else {
			restored = true
		}
	}
	// The record goes last: a directory that has it must have the rest.
	if h.standby.Load() == nil {
		restore(h.Dir.Node(), h.saveIdentity)
	}
	if t != nil {
		restore(h.Dir.Secrets(), t.replica.Rewrite)
		restore(h.Dir.Record(), t.replica.Rewrite)
	}
	if h.noSocket.Load() == nil {
		restore(h.Dir.Socket(), h.openSocket)
	} else if h.openSocket() == nil {
		h.changed.Notify()
	}
	if t != nil && time.Since(h.audited) > recheck {
		h.audited = time.Now()
		h.audit(t)
	}
	if restored {
		h.note(cluster.Event{Kind: "StateRestored", Node: h.Name, Message: "put back files that had vanished from " + string(h.Dir), Warning: true})
		h.changed.Notify()
	}
	return nil
}

// audit replaces files that were damaged under the agent, while it knows them.
func (h *dirLock) audit(t *clusterNode) {
	f, _ := h.readStateFiles() // Only damage is mended.
	const how = "was written again"
	if f.isDamaged(h.Dir.Node()) {
		h.replace(h.Dir.Node(), how, h.saveIdentity)
	}
	if f.isDamaged(h.Dir.Secrets()) || f.secrets != nil && !t.secrets().Accepts(*f.secrets) {
		h.replace(h.Dir.Secrets(), how, t.replica.Rewrite)
	} else if f.isDamaged(h.Dir.Record()) {
		h.replace(h.Dir.Record(), how, t.replica.Rewrite)
	}
}

func (h *dirLock) lockLost() bool {
	now, err := h.Disk.Stat(h.Dir.AgentLock())
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	return now.ID != h.lock.File()
}
