// Package undelete writes keys back into a running cluster, by a plan that is on disk.
// Every write is guarded, so a plan may be carried out again from any point.
package undelete

import (
	"bufio"
	"cmp"
	"encoding/gob"
	"errors"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/sys/store"
)

// resumeLimit is how long after a person agreed to a plan it may still be carried out.
const resumeLimit = time.Hour

// Header begins a plan.
type Header struct {
	Cluster cluster.ID
	// Objects is set if Kubernetes' controllers may act on what returns.
	Objects bool
}

// Write is one key to put back.
type Write struct {
	Key   string
	Value []byte
	Lease int64
	// Replaces is the revision of the value that it overwrites, or zero. A key that has changed since is left alone.
	Replaces int64
}

// Step is writes for one transaction, as far as etcd allows. If someone else has written the
// first meanwhile, the others are left out too.
type Step struct {
	Writes []Write
	// Pause lets the controllers see the steps before this one.
	Pause bool
}

func (s Step) overwrites() bool {
	return slices.ContainsFunc(s.Writes, func(w Write) bool { return w.Replaces != 0 })
}

// Plan is the directory of one.
type Plan string

// PlanOf returns where a node keeps the plan of an operation.
func PlanOf(dir store.Dir, id string) Plan { return Plan(dir.Path("undelete", filepath.Base(id))) }

func (p Plan) steps() string    { return filepath.Join(string(p), "steps") }
func (p Plan) progress() string { return filepath.Join(string(p), "progress") }

// Remove erases the plan, which holds the values.
func (p Plan) Remove() { _ = os.RemoveAll(string(p)) }

// Save stores the plan, and removes those that are too old to be resumed.
func (p Plan) Save(h Header, steps iter.Seq2[Step, error]) (err error) {
	others, _ := filepath.Glob(filepath.Join(filepath.Dir(string(p)), "*")) // Only a malformed pattern fails.
	for _, other := range others {
		if Plan(other).expired() {
			Plan(other).Remove()
		}
	}
	if err := os.MkdirAll(string(p), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(p.steps(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriterSize(f, 256<<10)
	to := gob.NewEncoder(buffer)
	err = to.Encode(h)
	for step, failure := range steps {
		if err = cmp.Or(err, failure); err != nil {
			break
		}
		err = to.Encode(step)
	}
	// An empty step ends it, so that a plan which was cut short does not pass for whole.
	if err = cmp.Or(err, to.Encode(Step{}), buffer.Flush(), f.Sync(), f.Close()); err != nil {
		p.Remove()
	}
	return err
}

func (p Plan) expired() bool {
	info, err := os.Stat(p.steps())
	return err == nil && time.Since(info.ModTime()) > resumeLimit
}

// reader reads a plan's steps.
type reader struct {
	Header
	*os.File
	decoder *gob.Decoder
}

func (p Plan) open() (*reader, error) {
	if p.expired() {
		return nil, errors.New("it was interrupted for over an hour, so the rest was not written; run the command again")
	}
	f, err := os.Open(p.steps())
	if err != nil {
		return nil, err
	}
	r := &reader{File: f, decoder: gob.NewDecoder(bufio.NewReaderSize(f, 256<<10))}
	if err := r.decoder.Decode(&r.Header); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return r, nil
}

// next returns a step without writes at the end.
func (r *reader) next() (s Step, err error) {
	if err = r.decoder.Decode(&s); errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return s, err
}
