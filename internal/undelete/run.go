package undelete

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/etcd"
	"quorate.dev/quorate/internal/sys/pace"
)

const (
	// Steps share a transaction up to batchBytes. While etcd applies one, other clients wait.
	batchBytes = 256 << 10
	// pause is for the garbage collector, which deletes an owner that it sees after a dependent.
	pause = 400 * time.Millisecond
	// patience is how long etcd may fail to take a transaction.
	patience = time.Minute
	// maxNamed bounds the keys that an outcome names.
	maxNamed = 20
)

// Keys counts some keys, and names the first.
type Keys struct {
	Count int      `json:"count"`
	Named []string `json:"named,omitempty"`
}

func (k *Keys) add(key string) {
	if k.Count++; len(k.Named) < maxNamed {
		k.Named = append(k.Named, key)
	}
}

// Outcome is what became of a plan.
type Outcome struct {
	Written int `json:"written"`
	// Taken keys were written or deleted by someone else since the preview, and are left alone, with what depends on them.
	Taken Keys `json:"taken,omitzero"`
	// Refused keys have lost their lease, or are larger than etcd now takes.
	Refused Keys `json:"refused,omitzero"`
	// Gone keys were written, and have not stayed.
	Gone Keys `json:"gone,omitzero"`
}

// progress is stored after each transaction, so that no step is taken again after a key has been deleted anew.
type progress struct {
	Outcome
	Steps int `json:"steps"`
}

// Run is a plan that is being carried out.
type Run struct {
	Header
	progress
	member func() (*etcd.Client, error)
	// wroteAt has the revision at which each key was written, or zero if an earlier agent did that.
	wroteAt map[string]int64
}

// Run carries the plan out, from where an earlier try has left it, and checks what has stayed.
// The plan is removed unless ctx ends.
func (p Plan) Run(ctx context.Context, member func() (*etcd.Client, error)) (run *Run, err error) {
	run = &Run{member: member, wroteAt: map[string]int64{}}
	defer func() {
		if ctx.Err() == nil {
			p.Remove()
		}
	}()
	steps, err := p.open()
	if err != nil {
		return run, err
	}
	defer steps.Close()
	log, err := os.OpenFile(p.progress(), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return run, err
	}
	defer log.Close()
	// What a crash has torn off the end is done again, under its guards.
	for entries := json.NewDecoder(log); entries.More(); {
		var entry progress
		if entries.Decode(&entry) != nil {
			break
		}
		run.progress = entry
	}
	run.Header = steps.Header
	if err := run.writeAll(ctx, steps, json.NewEncoder(log)); err != nil {
		return run, err
	}
	if err := run.Check(ctx); err != nil {
		return run, fmt.Errorf("cannot check what has stayed: %w", err)
	}
	return run, nil
}

func (r *Run) writeAll(ctx context.Context, steps *reader, log *json.Encoder) error {
	var batch []Step
	for read, ops, size := 0, 0, 0; ; read++ {
		step, err := steps.next()
		if err != nil {
			return fmt.Errorf("cannot read the plan: %w", err)
		}
		weight := 0
		for _, w := range step.Writes {
			weight += len(w.Key) + len(w.Value)
		}
		ended := len(step.Writes) == 0
		if len(batch) > 0 && (ended || step.Pause || ops+len(step.Writes) > etcd.MaxOps || size+weight > batchBytes) {
			if err := r.write(ctx, batch); err != nil {
				return err
			}
			r.Steps, batch, ops, size = read, nil, 0, 0
			_ = log.Encode(r.progress) // Without it, a later try has only the guards.
		}
		switch {
		case ended:
			return nil
		case read < r.Steps:
			r.skip(step)
			continue
		case step.Pause && !pace.Sleep(ctx, pause):
			return ctx.Err()
		}
		batch, ops, size = append(batch, step), ops+len(step.Writes), size+weight
	}
}

// skip has the check cover a step that an earlier agent took, as far as it can.
func (r *Run) skip(step Step) {
	for _, w := range step.Writes {
		if r.Taken.Count+r.Refused.Count == 0 {
			r.wroteAt[w.Key] = 0
		}
	}
}

// write leaves out whatever has been written meanwhile, and halves what etcd does not take.
func (r *Run) write(ctx context.Context, batch []Step) error {
	for first := true; len(batch) > 0; first = false {
		reply, err := r.send(ctx, batch, first)
		switch {
		case etcd.TooLarge(err) || errors.Is(err, rpctypes.ErrGRPCLeaseNotFound):
			return r.writeHalves(ctx, batch)
		case etcd.ReadOnly(err):
			return fmt.Errorf("etcd takes no writes: %w; `quorate status` says why", err)
		case err != nil:
			return err
		case !reply.GetSucceeded() && first:
			continue
		case !reply.GetSucceeded():
			batch = r.withoutTaken(batch, reply.GetResponses())
			continue
		}
		for _, step := range batch {
			for _, w := range step.Writes {
				r.wrote(w.Key, reply.GetHeader().GetRevision())
			}
		}
		break
	}
	return nil
}

func (r *Run) wrote(key string, revision int64) {
	r.Written++
	r.wroteAt[key] = revision
}

func (r *Run) writeHalves(ctx context.Context, batch []Step) error {
	halves := [][]Step{batch[:len(batch)/2], batch[len(batch)/2:]}
	if writes := batch[0].Writes; len(batch) == 1 && len(writes) == 1 {
		r.Refused.add(writes[0].Key)
		return nil
	} else if len(batch) == 1 {
		halves = [][]Step{{{Writes: writes[:len(writes)/2]}}, {{Writes: writes[len(writes)/2:]}}}
	}
	if err := r.write(ctx, halves[0]); err != nil {
		return err
	}
	if _, leads := r.wroteAt[batch[0].Writes[0].Key]; len(batch) == 1 && !leads {
		for _, w := range halves[1][0].Writes {
			r.Taken.add(w.Key)
		}
		return nil
	}
	return r.write(ctx, halves[1])
}

// transaction guards each key, or with a span all of them at once, which costs etcd much less. Only with
// tell does a failure say what is there.
func transaction(batch []Step, empty *etcd.Span, tell bool) *pb.TxnRequest {
	txn := new(pb.TxnRequest)
	guard := func(key, end []byte, modified int64) {
		txn.Compare = append(txn.Compare, &pb.Compare{Key: key, RangeEnd: end, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: modified}})
	}
	if empty != nil {
		guard([]byte(empty.From), []byte(empty.To), 0)
	}
	for _, step := range batch {
		for _, w := range step.Writes {
			key := []byte(w.Key)
			txn.Success = append(txn.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key, Value: w.Value, Lease: w.Lease}}})
			if empty == nil {
				guard(key, nil, w.Replaces)
			}
			if tell {
				txn.Failure = append(txn.Failure, &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: key}}})
			}
		}
	}
	return txn
}

func spanOf(batch []Step) etcd.Span {
	s := etcd.Key(batch[0].Writes[0].Key)
	for _, step := range batch {
		for _, w := range step.Writes {
			s.From, s.To = min(s.From, w.Key), max(s.To, w.Key+"\x00")
		}
	}
	return s
}

// withoutTaken goes by what a transaction found in place of writing. A key that has the
// plan's value was written by a try whose reply was lost.
func (r *Run) withoutTaken(batch []Step, found []*pb.ResponseOp) (rest []Step) {
	for _, step := range batch {
		var open []Write
		var headless bool
		for i, w := range step.Writes {
			var now *mvccpb.KeyValue
			if kvs := found[i].GetResponseRange().GetKvs(); len(kvs) > 0 {
				now = kvs[0]
			}
			switch {
			case now != nil && now.GetModRevision() != w.Replaces && bytes.Equal(now.GetValue(), w.Value):
				r.wrote(w.Key, now.GetModRevision())
			case headless || now.GetModRevision() != w.Replaces:
				r.Taken.add(w.Key)
				headless = headless || i == 0
			default:
				open = append(open, w)
			}
		}
		if found = found[len(step.Writes):]; len(open) > 0 {
			rest = append(rest, Step{Writes: slices.Clip(open)})
		}
	}
	return rest
}

// send tries again through an election or a restart, which the guards make safe. The first
// transaction of a batch expects to succeed.
func (r *Run) send(ctx context.Context, batch []Step, first bool) (reply *pb.TxnResponse, _ error) {
	span := spanOf(batch)
	if r.Objects || !first { // Objects lie far apart, and counting all between is slow.
		span = etcd.Key(span.From)
	}
	for began := time.Now(); ; {
		member, count, err := r.connect(ctx, span)
		switch {
		case errors.Is(err, errOtherCluster):
			return nil, err
		case err != nil:
		case first && !r.Objects && count == 0 && !slices.ContainsFunc(batch, Step.overwrites):
			reply, err = member.Txn(ctx, transaction(batch, &span, false))
		default:
			reply, err = member.Txn(ctx, transaction(batch, nil, !first))
		}
		final := err == nil || etcd.TooLarge(err) || etcd.ReadOnly(err) || errors.Is(err, rpctypes.ErrGRPCLeaseNotFound)
		if final || time.Since(began) > patience || !pace.Sleep(ctx, 200*time.Millisecond) {
			return reply, err
		}
	}
}

var errOtherCluster = errors.New("the cluster has been restored or recovered since the preview, so the rest was not written")

// connect returns a member of the plan's cluster, and how many keys it has in a span.
func (r *Run) connect(ctx context.Context, s etcd.Span) (member *etcd.Client, count int64, err error) {
	var id cluster.ID
	if member, err = r.member(); err == nil {
		count, id, err = member.Count(ctx, s, 0)
	}
	if err == nil && id != r.Cluster {
		err = errOtherCluster
	}
	return member, count, err
}
