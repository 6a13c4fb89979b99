package pki

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/internal/store"
)

// ErrForged means that a record was not sealed by a node of this cluster.
var ErrForged = errors.New("the record was altered, or belongs to another cluster")

type envelope struct {
	Record json.RawMessage `json:"record"`
	MAC    []byte          `json:"mac"`
}

// Seal returns the record as JSON that anyone can read, and only a node can make.
// An old record opens as well as a new one: compare positions to refuse a replay.
func Seal(s Secrets, r *cluster.Record) ([]byte, error) {
	body, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	mac, err := s.mac(body)
	if err != nil {
		return nil, err
	}
	return store.Encode(envelope{body, mac})
}

// Open checks and reads what Seal wrote.
func Open(s Secrets, sealed []byte) (*cluster.Record, error) {
	e, err := store.Decode[envelope](sealed)
	if err != nil {
		return nil, fmt.Errorf("cannot read the record: %w", err)
	}
	mac, err := s.mac(e.Record)
	if err != nil {
		return nil, err
	}
	if !hmac.Equal(mac, e.MAC) {
		return nil, ErrForged
	}
	r := new(cluster.Record)
	if err := json.Unmarshal(e.Record, r); err != nil {
		return nil, fmt.Errorf("cannot read the record: %w", err)
	}
	return r, nil
}

func (s Secrets) mac(body []byte) ([]byte, error) {
	key, err := s.derive("record", nil)
	if err != nil {
		return nil, err
	}
	h := hmac.New(sha256.New, key)
	h.Write(body)
	return h.Sum(nil), nil
}
