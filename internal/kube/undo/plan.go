package undo

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/etcd/registry"
	"quorate.dev/quorate/internal/timeline"
)

// Fate is what an undelete does with a key.
type Fate string

// The fates.
const (
	Returns    Fate = "returns"
	Overwrites Fate = "overwrites"
	LeftAlone  Fate = "leftAlone"
	Cannot     Fate = "cannotReturn"
)

// Item is one key of a plan.
type Item struct {
	Key  string `json:"key"`
	Fate Fate   `json:"fate"`
	Why  string `json:"why,omitempty"`

	loss *timeline.Loss
	// needed is set if it was not asked for, and so overwrites nothing.
	needed bool
	// replaces is the revision of the value that exists.
	replaces int64
	// object is nil for a plain key, and for one that cannot be read.
	object *object
	// owners are those of its owners that are written too.
	owners []*Item
	// dependents are the keys of the objects that refer to the UID which it would replace.
	dependents []string
}

func (i *Item) written() bool { return i.Fate == Returns || i.Fate == Overwrites }

func (i *Item) refuse(fate Fate, why string) {
	if i.written() {
		i.Fate, i.Why = fate, why
	}
}

// Plan is what an undelete would do.
type Plan struct {
	// AsOf says which versions return.
	AsOf  string  `json:"asOf"`
	Items []*Item `json:"items"`
	// Notes tell of what does not return though its object does.
	Notes []string       `json:"notes,omitempty"`
	Gaps  []timeline.Gap `json:"gaps,omitempty"`

	past    Past
	live    *live
	request Request
	// revision is the point, if there is one.
	revision int64
	byKey    map[string]*Item
}

func (p Past) newPlan(now *timeline.Timeline, r Request) *Plan {
	return &Plan{Items: []*Item{}, past: p, request: r, byKey: map[string]*Item{}, live: newLive(Past{Timeline: now, Keys: p.Keys})}
}

func targetOf(key string) Target {
	k, _ := registry.ParseKey(key)
	return Target{Object: k}
}

func (p *Plan) add(loss *timeline.Loss) *Item {
	if p.byKey[loss.Key] == nil {
		p.byKey[loss.Key] = &Item{Key: loss.Key, loss: loss}
		p.Items = append(p.Items, p.byKey[loss.Key])
	}
	return p.byKey[loss.Key]
}

// Count returns how many keys have a fate.
func (p *Plan) Count(fate Fate) (n int) {
	for _, item := range p.Items {
		if item.Fate == fate {
			n++
		}
	}
	return n
}

// Protected says why a key is never written back, or is empty.
func Protected(key string) string {
	group := v1alpha1.GroupVersion.Group
	switch {
	case strings.HasPrefix(key, ownPrefix), strings.HasPrefix(key, registry.Prefix+group+"/"):
		return "it is quorate's own, and an old one would mislead it"
	case registry.IsAllocator([]byte(key)):
		return "the API server keeps it by itself, and an old one would hand out what is in use"
	}
	return ""
}

// judge gives each item its fate, and adds those that they need.
func (p *Plan) judge(ctx context.Context) error {
	for judged := 0; judged < len(p.Items); {
		fresh := p.Items[judged:]
		judged = len(p.Items)
		if err := p.judgeKeys(ctx, fresh); err != nil {
			return err
		}
		needs, err := p.judgeObjects(ctx, fresh)
		if err == nil {
			err = p.addNeeded(ctx, needs)
		}
		if err != nil {
			return err
		}
	}
	slices.SortFunc(p.Items, func(a, b *Item) int { return strings.Compare(a.Key, b.Key) })
	return p.judgeRelations(ctx)
}

// judgeKeys applies the rules that hold for every key.
func (p *Plan) judgeKeys(ctx context.Context, items []*Item) error {
	keys, leases := make([]string, len(items)), map[int64]bool{}
	for i, item := range items {
		keys[i], item.Fate, leases[item.loss.Lease] = item.Key, Returns, true
		if why := Protected(item.Key); why != "" {
			item.refuse(LeftAlone, why)
		} else if registry.IsEvent([]byte(item.Key)) {
			item.refuse(LeftAlone, "it is an event, which would never expire")
		}
	}
	err := p.live.Member.GetMany(ctx, keys, p.live.Newest.Revision, func(kv *mvccpb.KeyValue) error { return p.judgeExisting(p.byKey[string(kv.GetKey())], kv) })
	for _, id := range slices.Collect(maps.Keys(leases)) {
		if id != 0 && err == nil {
			leases[id], err = p.live.Member.HasLease(ctx, id)
		}
	}
	for _, item := range items {
		switch {
		case !item.loss.Known():
			item.refuse(Cannot, "nothing holds its value from before the deletion began")
		case !leases[item.loss.Lease] && p.request.WithoutLease:
			item.loss.Lease = 0
		case !leases[item.loss.Lease]:
			item.refuse(LeftAlone, "its lease has ended; with --without-lease it returns, and never expires")
		}
		if item.loss.Stale && item.written() {
			item.Why = "from a snapshot, since its last changes are not known"
		}
	}
	return err
}

func (p *Plan) judgeExisting(item *Item, kv *mvccpb.KeyValue) error {
	old, err := p.past.Value(item.loss.Version)
	plain, _ := p.past.Keys.open(kv.GetKey(), kv.GetValue())
	switch item.replaces = kv.GetModRevision(); {
	case bytes.Equal(old, kv.GetValue()) && item.loss.Known():
		item.refuse(LeftAlone, "it exists, as it was")
	case item.needed:
		item.refuse(LeftAlone, "it exists")
	case p.request.Overwrite:
		item.refuse(Overwrites, "")
	case registry.Terminating(kv.GetKey(), plain):
		item.refuse(Cannot, "it is still being deleted; wait for that, or stop it with --overwrite")
	default:
		item.refuse(LeftAlone, "it exists; --overwrite replaces it")
	}
	return err
}
