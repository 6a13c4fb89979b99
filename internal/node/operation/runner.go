// Package operation sees long work through for the node that was asked: a backup, a
// restart, a defragmentation, a rotation, an undelete, a restore or a recovery. It works through
// the agent's own calls, and keeps each operation's phase on disk.
//
// The caller makes up the ID, so sending it twice starts the work once. Phases lie only
// on this node, so they need no quorum and no feature level. From the commit on the
// record holds the work, and any coordinator finishes it.
package operation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/pace"
	"quorate.dev/quorate/internal/sys/store"
)

const (
	// kept is how many ended operations a node remembers.
	kept = 32
	// awaitLimit bounds one wait for news.
	awaitLimit = 5 * time.Second
	// workLimit is far beyond what the largest database needs.
	workLimit = 24 * time.Hour
)

// ErrAborted begins the message of an operation that was aborted.
var ErrAborted = errors.New("it was aborted")

// Config is what a runner needs. A command that has to do an older agent's work
// sets only Agent.
type Config struct {
	// Agent is called for the work. Unset, it is the server that the runner serves on.
	Agent *rpc.Client
	Disk  store.Files
	Dir   store.Dir
	Clock pace.Clock
	// Progress says how far the cluster has carried on what was committed.
	Progress func(plan.Goal) plan.Progress
}

// entry is an operation, and what it takes to resume it.
type entry struct {
	rpc.Operation
	Request rpc.OperationRequest `json:"request"`
	// Epoch is the number of the one that it makes.
	Epoch int64 `json:"epoch,omitempty"`
	abort context.CancelCauseFunc
}

// Runner owns a node's operations.
type Runner struct {
	Config
	life    context.Context
	work    sync.WaitGroup
	changed pace.Signal
	saving  pace.Mutex

	mu      sync.Mutex
	entries []entry
}

// Open reads what an earlier agent left. Work ends with ctx, and the next agent resumes it.
func Open(ctx context.Context, config Config) *Runner {
	r := &Runner{Config: config, life: ctx}
	if config.Disk != nil {
		// Without them the fences still end by themselves, and the record holds the rest.
		entries, _ := store.Load[[]entry](r.Disk, r.Dir.Operations())
		r.entries = *cmp.Or(entries, new([]entry))
	}
	return r
}

// Serve registers the calls, and resumes the operations that had not committed.
func (r *Runner) Serve(s *rpc.Server) {
	r.Agent = cmp.Or(r.Agent, s.Own())
	rpc.StartOperation.Handle(s, r.start)
	rpc.AwaitOperation.Handle(s, func(ctx context.Context, seen rpc.Operation) (rpc.Operation, error) {
		ctx, cancel := context.WithTimeout(ctx, awaitLimit)
		defer cancel()
		return r.await(ctx, seen.ID, func(now rpc.Operation) bool { return now.Phase != seen.Phase })
	})
	rpc.AbortOperation.Handle(s, func(ctx context.Context, id string) (rpc.Operation, error) {
		if e, _ := r.find(id); e.abort != nil {
			e.abort(ErrAborted)
		}
		return r.await(ctx, id, func(now rpc.Operation) bool { return now.Receipt != nil || now.Result != "" })
	})
	rpc.Operations.Handle(s, func(context.Context, rpc.None) (list []rpc.Operation, _ error) {
		r.follow()
		for _, e := range r.all() {
			list = append(list, e.Operation)
		}
		return list, nil
	})
}

// Run resumes what had not committed, and follows what has, until the runner's life ends.
func (r *Runner) Run() error {
	defer r.work.Wait()
	r.mu.Lock()
	for i, e := range r.entries {
		if e.Receipt == nil && e.Result == "" && e.abort == nil {
			r.launch(r.life, &r.entries[i], true)
		}
	}
	r.mu.Unlock()
	for r.Clock.Beat(r.life, time.Second) {
		r.follow()
	}
	return nil
}

// Leads returns the ID of the latest restore or recovery that is on its way to its commit.
func (r *Runner) Leads() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range slices.Backward(r.entries) {
		if e := &r.entries[i]; e.Request.Attempt != nil && e.Receipt == nil && e.Result == "" {
			return e.Request.Attempt.ID
		}
	}
	return ""
}

func (r *Runner) all() []entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.entries)
}

func (r *Runner) find(id string) (entry, error) {
	for _, e := range r.all() {
		if e.ID == id {
			return e, nil
		}
	}
	return entry{}, fmt.Errorf("this node knows no operation %q; `quorate operations` lists its own", id)
}

func (r *Runner) start(ctx context.Context, req rpc.OperationRequest) (rpc.Operation, error) {
	if req.ID == "" || req.Kind() == "" {
		return rpc.Operation{}, errors.New("an operation needs an ID, and a kind of work that is one")
	}
	r.mu.Lock()
	if !slices.ContainsFunc(r.entries, func(e entry) bool { return e.ID == req.ID }) && r.life.Err() == nil {
		if oldest := slices.IndexFunc(r.entries, func(e entry) bool { return e.Result != "" }); oldest >= 0 && len(r.entries) > kept {
			r.entries = slices.Delete(r.entries, oldest, oldest+1)
		}
		r.entries = append(r.entries, entry{Request: req, Operation: rpc.Operation{ID: req.ID, Kind: req.Kind(), By: req.By, Began: r.Clock.Now(), Phase: rpc.Starting}})
		r.launch(ctx, &r.entries[len(r.entries)-1], false)
	}
	r.mu.Unlock()
	e, err := r.find(req.ID)
	return e.Operation, err
}

// launch starts an entry's work, with the caller's values but not its end. The caller holds r.mu.
func (r *Runner) launch(caller context.Context, e *entry, resumed bool) {
	ctx, abort := context.WithCancelCause(context.WithoutCancel(caller))
	e.abort = abort
	job := job{r, *e, resumed}
	r.work.Go(func() {
		defer context.AfterFunc(r.life, func() { abort(nil) })()
		ctx, cancel := context.WithTimeout(ctx, workLimit)
		defer cancel()
		if err := job.do(ctx); err != nil && r.life.Err() == nil {
			r.update(job.ID, func(e *entry) {
				e.Phase, e.Result, e.Message = rpc.Ended, rpc.Failed, err.Error()
				e.Refused = job.Request.Request != nil && !resumed && rpc.Refused(err)
				if errors.Is(context.Cause(ctx), ErrAborted) {
					e.Result = rpc.Aborted
				}
				if e.Result == rpc.Aborted && !errors.Is(err, ErrAborted) {
					e.Message = ErrAborted.Error()
				}
			})
		}
	})
}

func (r *Runner) await(ctx context.Context, id string, done func(rpc.Operation) bool) (rpc.Operation, error) {
	for {
		wake := r.changed.Next()
		e, err := r.find(id)
		if err != nil || done(e.Operation) || !pace.Await(ctx, wake, awaitLimit) {
			return e.Operation, err
		}
	}
}

// follow ends the committed operations whose goal is met, or has failed.
func (r *Runner) follow() {
	for _, e := range r.all() {
		if e.Phase != rpc.Committed {
			continue
		}
		if p := r.Progress(e.Receipt.Goal); p.Message != e.Message || p.Done || p.Failed {
			r.update(e.ID, func(e *entry) {
				if e.Message = p.Message; p.Done {
					e.Phase, e.Result, e.Message = rpc.Ended, rpc.Succeeded, p.Message+e.Request.Afterwards
				} else if p.Failed {
					e.Phase, e.Result = rpc.Ended, rpc.Failed
				}
			})
		}
	}
}

// update changes an entry, and stores the list if that has changed its phase. A disk
// that refuses holds no operation up.
func (r *Runner) update(id string, change func(*entry)) {
	r.mu.Lock()
	moved := false
	if i := slices.IndexFunc(r.entries, func(e entry) bool { return e.ID == id }); i >= 0 {
		before := r.entries[i].Phase
		change(&r.entries[i])
		moved = r.entries[i].Phase != before
	}
	r.mu.Unlock()
	if moved {
		r.save()
	}
	r.changed.Notify()
}

func (r *Runner) save() {
	if r.Disk == nil {
		return
	}
	r.saving.Lock()
	defer r.saving.Unlock()
	entries := r.all()
	for i, e := range entries {
		if e.Request.Attempt != nil && e.Request.Agreed == nil {
			entries[i].Request.Attempt = &rpc.Attempt{ID: e.Request.Attempt.ID, Kind: e.Request.Attempt.Kind} // It may hold a CA's key.
		}
	}
	if err := store.Save(r.Disk, r.Dir.Operations(), entries); err != nil {
		slog.Warn("cannot store the operations", "error", err)
	}
}
