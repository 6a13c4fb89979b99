package dbfile

import (
	"testing"
	"time"
)

func TestRevisionAfter(t *testing.T) {
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, clock := range []time.Time{time.Unix(0, 0), now, now.AddDate(500, 0, 0)} {
		for _, known := range []int64{1, RevisionAfter(1, now), RevisionAfter(1, now.AddDate(500, 0, 0))} {
			if got := RevisionAfter(known, clock); got < known+Margin || got >= 1e14 {
				t.Errorf("after %d, at %s: %d", known, clock, got)
			}
		}
	}
	if first, second := RevisionAfter(1, now), RevisionAfter(1, now.Add(time.Second)); second-first < 100_000 {
		t.Errorf("a second's writes after %d could pass %d", first, second)
	}
	if later := now.Add(time.Hour); RevisionAfter(now.UnixMicro(), later) < later.UnixMicro() {
		t.Error("an epoch that counts microseconds can have been followed by a higher one")
	}
}
