package dbfile

import (
	"encoding/binary"
	"errors"
	"fmt"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"
)

// batchBytes bounds the memory of a replay.
const batchBytes = 8 << 20

// Replayer appends changes to a database exactly as etcd stored them, so keys
// keep their revisions, versions and leases. After an error the file is useless.
type Replayer struct {
	db            *bolt.DB
	tx            *bolt.Tx
	revision, sub int64
	pending       int
}

// NewReplayer opens a database that has been checked.
func NewReplayer(path string) (*Replayer, error) {
	db, err := openToWrite(path)
	if err != nil {
		return nil, err
	}
	tx, err := db.Begin(true)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &Replayer{db: db, tx: tx, revision: describe(tx).Revision}, nil
}

// Revision returns the store's revision so far.
func (r *Replayer) Revision() int64 { return r.revision }

// Grant makes sure that a lease exists, before a key is attached to it.
func (r *Replayer) Grant(id, ttl int64) error {
	leases, err := r.tx.CreateBucketIfNotExists(schema.Lease.Name())
	if err != nil {
		return err
	}
	key := binary.BigEndian.AppendUint64(nil, uint64(id))
	value, err := proto.Marshal(&leasepb.Lease{ID: id, TTL: ttl})
	if err != nil {
		return err
	}
	return leases.Put(key, value)
}

// HasLease reports whether the database holds a lease.
func (r *Replayer) HasLease(id int64) bool {
	leases := r.tx.Bucket(schema.Lease.Name())
	return leases != nil && leases.Get(binary.BigEndian.AppendUint64(nil, uint64(id))) != nil
}

// Apply adds the next event of the current revision, or the first of the next.
func (r *Replayer) Apply(event *mvccpb.Event) error {
	kv := event.GetKv()
	switch {
	case kv.GetModRevision() == r.revision+1:
		r.revision, r.sub = r.revision+1, 0
	case kv.GetModRevision() != r.revision || r.sub == 0:
		return fmt.Errorf("there is a gap: revision %d follows %d", kv.GetModRevision(), r.revision)
	}
	key := revisionKey(r.revision, r.sub)
	if r.sub++; event.GetType() == mvccpb.Event_DELETE {
		key, kv = append(key, 't'), &mvccpb.KeyValue{Key: kv.GetKey()}
	}
	value, err := proto.Marshal(kv)
	if err != nil {
		return err
	}
	keys := r.tx.Bucket(schema.Key.Name())
	keys.FillPercent = 0.9 // revisions only ever append
	if err := keys.Put(key, value); err != nil {
		return err
	}
	if r.pending += len(key) + len(value); r.pending < batchBytes {
		return nil
	}
	err = r.tx.Commit()
	if r.tx, r.pending = nil, 0; err == nil {
		r.tx, err = r.db.Begin(true)
	}
	return err
}

// Close saves what was applied.
func (r *Replayer) Close() error {
	var err error
	if r.tx != nil {
		err = r.tx.Commit()
	}
	return errors.Join(err, r.db.Close())
}
