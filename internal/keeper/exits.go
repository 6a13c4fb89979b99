package keeper

import (
	"slices"
	"time"

	"quorate.dev/quorate/internal/cluster"
)

// exits is when one member's etcd ended unasked on one revision. Unlike history,
// it shows an etcd that serves for a while between its crashes.
type exits struct {
	member   cluster.MemberID
	revision int64
	times    []time.Time
	cause    string
}

func (e *exits) add(member cluster.MemberID, revision int64, cause string, now time.Time) {
	if member != e.member || revision != e.revision {
		*e = exits{member: member, revision: revision}
	}
	e.times, e.cause = append(e.times, now), cause
}

// recent returns the number of exits within the window, and the latest's cause.
func (e *exits) recent(member cluster.MemberID, revision int64, now time.Time) (count int, cause string) {
	e.times = slices.DeleteFunc(e.times, func(t time.Time) bool { return now.Sub(t) >= cluster.ExitWindow })
	if member != e.member || revision != e.revision || len(e.times) == 0 {
		return 0, ""
	}
	return len(e.times), e.cause
}
