//go:build cluster

package fault

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/test/support/harness"
)

// The coordinator can ask no other member for longer than replaceAfter, and goes on
// leading. Then one of them answers before the other.
func TestIsolatedCoordinatorReplacesNoVoter(t *testing.T) {
	s := newSite(t, 1)
	before, leader := s.roster(), s.machineOf(s.Leader())
	others := slices.DeleteFunc(s.converge(), func(m *machine) bool { return m == leader })
	block := func(m *machine) (heal func()) {
		leader.inside(fmt.Sprintf(`table ip to_%s {
			chain out { type filter hook output priority 0; ip daddr %s tcp dport %d drop; }
		}`, m.Name, m.Address.Host, m.Address.Port), "nft", "-f", "-")
		return func() { leader.inside("delete table ip to_"+m.Name, "nft", "-f", "-") }
	}
	healFirst, healSecond := block(others[0]), block(others[1])
	leader.WaitStatus("neither answers the coordinator", func(status harness.Status) bool {
		return status.Member(others[0].Name).Health == v1alpha1.Unhealthy && status.Member(others[1].Name).Health == v1alpha1.Unhealthy
	})
	harness.Consistently(t, replaceAfter+time.Second, "the voters stay", func() error { return s.removedSince(before) })

	healFirst()
	leader.WaitStatus("one answers again", func(status harness.Status) bool { return status.Member(others[0].Name).Health == v1alpha1.Healthy })
	harness.Consistently(t, time.Second, "the voters stay", func() error { return s.removedSince(before) })
	healSecond()
	s.converge()
	harness.Check(t, s.removedSince(before))
}
