package sim

import (
	"fmt"
	"io"
	"slices"
	"testing"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/test/support/harness"
)

const tenNodes = "cluster members=7 spares=3 voters=7"

func playAll(t *testing.T, s *script, lines ...string) {
	t.Helper()
	for _, line := range lines {
		harness.Check(t, s.do(line))
		harness.Check(t, s.Err())
	}
}

// busiest returns the most calls that a node of a calm cluster makes in 40 s.
func busiest(t *testing.T, shape string) (most int) {
	t.Helper()
	inBubble(t, 0, io.Discard, func(t *testing.T, s *script) {
		t.Helper()
		playAll(t, s, shape, "run 10s")
		for _, n := range s.nodes {
			n.calls = 0
		}
		playAll(t, s, "run 40s")
		for _, n := range s.nodes {
			most = max(most, n.calls)
		}
	})
	return most
}

func TestANodeAmongTenCallsNoMoreThanOneAmongThree(t *testing.T) {
	if three, ten := busiest(t, "cluster members=3"), busiest(t, tenNodes); three == 0 || ten > three {
		t.Errorf("in 40 s the busiest of three nodes made %d calls, and of ten %d", three, ten)
	}
}

func TestNodesCallEveryoneEachSecondWhileOneIsOfTheFirstLevel(t *testing.T) {
	if calls, least := busiest(t, tenNodes+" old=1"), 40*9; calls < least {
		t.Errorf("in 40 s the busiest of ten nodes made %d calls, want at least %d", calls, least)
	}
}

// A member is unhealthy only to a node that probed it in vain 3 s before, so a look at the
// status shows whether that node had heard of the fault in time.
func TestEveryNodeSoonKnowsOfAFaultOffItsPatrol(t *testing.T) {
	for _, faults := range [][]string{
		{"power-off n4"},
		{"freeze n4 etcd"},
		{"freeze n4 agent", "freeze n4 etcd"},
		{"isolate n4"},
		{"power-off n3", "power-off n4"},
		{"freeze n3 agent", "freeze n4 etcd"},
		// Its watcher has had no calm to lose.
		{"cut n3 n9", "run 10s", "power-off n4"},
	} {
		// A whole round may come in time by chance, but not at each of these moments.
		for _, calm := range []string{"run 10s", "run 12700ms", "run 15400ms"} {
			t.Run(fmt.Sprint(calm, faults), func(t *testing.T) {
				inBubble(t, 0, io.Discard, func(t *testing.T, s *script) {
					t.Helper()
					playAll(t, s, slices.Concat([]string{tenNodes, calm}, faults, []string{"run 5300ms"})...)
					for _, name := range []string{"n1", "n6", "n10"} {
						members := s.status(s.named(name)).Members
						if m := members[slices.IndexFunc(members, func(m v1alpha1.MemberStatus) bool { return m.Name == "n4" })]; m.Health != v1alpha1.Unhealthy {
							t.Errorf("to %s, n4 is %s: %s", name, m.Health, m.Message)
						}
					}
				})
			})
		}
	}
}
