package dbfile

import "time"

const (
	// Margin covers writes on nodes that could not be asked. So every epoch but
	// the first has revisions of at least this.
	Margin = 1_000_000_000
	// revisionLimit is where clients begin to lose digits: Lua's JSON keeps 14.
	revisionLimit = 100_000_000_000_000
	// clockLimit leaves room below that, whatever a wrong clock says.
	clockLimit = revisionLimit / 10 * 9
	// clockOrigin is the start of 2025, in Unix microseconds. At one tick in
	// tickMicros, the clock reaches its limit in 2053.
	clockOrigin = 1_735_689_600_000_000
	tickMicros  = 10
)

// RevisionAfter returns a revision above any that an earlier epoch can have
// served, given the highest that is known. The clock covers epochs of which
// nothing is known, as when one snapshot is restored twice on blank hosts: no
// etcd keeps up a revision every tick.
func RevisionAfter(known int64, now time.Time) int64 {
	// An older quorate counted Unix microseconds, and revisions never fall.
	if known >= revisionLimit {
		return max(known+Margin, now.UnixMicro())
	}
	return max(known+Margin, min((now.UnixMicro()-clockOrigin)/tickMicros, clockLimit))
}
