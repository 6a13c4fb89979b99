package keeper

import (
	"testing"
	"time"

	"quorate.dev/quorate/internal/cluster"
)

func TestRecentExits(t *testing.T) {
	t.Parallel()
	var e exits
	start := time.Now()
	want := func(member cluster.MemberID, revision int64, after time.Duration, count int, cause string) {
		t.Helper()
		if n, why := e.recent(member, revision, start.Add(after)); n != count || why != cause {
			t.Errorf("member %s on revision %d after %s: got %d, %q; want %d, %q", member, revision, after, n, why, count, cause)
		}
	}
	e.add(1, 2, "first", start)
	e.add(1, 2, "second", start.Add(time.Minute))
	want(1, 2, 2*time.Minute, 2, "second")
	want(1, 3, 2*time.Minute, 0, "")
	want(9, 2, 2*time.Minute, 0, "")
	want(1, 2, cluster.ExitWindow, 1, "second")
	e.add(1, 3, "third", start.Add(cluster.ExitWindow))
	want(1, 3, cluster.ExitWindow, 1, "third")
	want(1, 3, 2*cluster.ExitWindow, 0, "")
}
