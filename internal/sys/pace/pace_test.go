package pace_test

import (
	"testing"
	"time"

	"quorate.dev/quorate/internal/sys/pace"
)

func TestATimerThatFiresEarlyDoesNotBeatTwice(t *testing.T) {
	const ms = time.Millisecond
	for past, want := range map[time.Duration]time.Duration{0: 1000 * ms, 3 * ms: 997 * ms, 800 * ms: 200 * ms, 999 * ms: 1001 * ms} {
		clock := pace.Clock(func() time.Time { return time.Unix(1e9, 0).Add(past) })
		if got := clock.UntilBeat(time.Second); got != want {
			t.Errorf("%s past a second, the next beat is in %s, not %s", past, got, want)
		}
	}
}
