package undelete

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/internal/etcd"
	"quorate.dev/quorate/internal/etcd/registry"
	"quorate.dev/quorate/internal/sys/pace"
)

// settling is how long Kubernetes' controllers get to act before the first check.
const settling = 500 * time.Millisecond

// Check notes the keys that were written and have been deleted again, or are being deleted.
func (r *Run) Check(ctx context.Context) error {
	if r.Objects && !pace.Sleep(ctx, settling) {
		return ctx.Err()
	}
	member, _, err := r.connect(ctx, etcd.Key(""))
	if err != nil {
		return err
	}
	revision, err := member.Current(ctx)
	if err != nil {
		return err
	}
	keys, stayed := slices.Collect(maps.Keys(r.wroteAt)), make(map[string]bool, len(r.wroteAt))
	err = member.GetMany(ctx, keys, revision, func(kv *mvccpb.KeyValue) error {
		key := string(kv.GetKey())
		stayed[key] = (r.wroteAt[key] == 0 || kv.GetCreateRevision() <= r.wroteAt[key]) && !registry.Terminating(kv.GetKey(), kv.GetValue())
		return nil
	})
	if err != nil {
		return err
	}
	r.Gone = Keys{}
	for _, key := range keys {
		if !stayed[key] {
			r.Gone.add(key)
		}
	}
	return nil
}

// String says what became of the plan, with no value.
func (o Outcome) String() string {
	parts := []string{"put back " + english.Plural(o.Written, "key", "")}
	for _, part := range []struct {
		Keys
		what string
	}{
		{o.Taken, "left alone, since someone has written or deleted there meanwhile"},
		{o.Refused, "refused by etcd, for a lease that has ended or for size"},
		{o.Gone, "deleted again since"},
	} {
		if part.Count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s (%.300s)", part.Count, part.what, strings.Join(part.Named[:min(3, len(part.Named))], ", ")))
		}
	}
	return strings.Join(parts, "; ")
}
