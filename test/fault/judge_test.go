//go:build cluster

package fault

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/sys/store"
	"quorate.dev/quorate/test/support/harness"
	"quorate.dev/quorate/test/support/harness/sweep"
)

// excuse is how long after a member last served quorate may still count on it:
// the age of a probe that may be acted on, and the time that a stop takes.
func (s *site) excuse() time.Duration {
	return cluster.Stretch(plan.ActWithin, max(s.election, s.earlier)) + 2*time.Second
}

// glance is the time between the judge's looks at a process, and its calls to the victim. A roll
// stops the next member so soon after the victim is back that a slower judge would miss its return.
const glance = 20 * time.Millisecond

// judge tells a loss of quorum that quorate caused from one that a fault did.
// Whenever a member that no fault has touched stops, the other voters must make
// a quorum. It goes by the processes, and not by what quorate reports.
type judge struct {
	machines []*machine
	client   *clientv3.Client

	mu     sync.Mutex
	victim *machine
	excuse time.Duration
	served map[*machine]time.Time
	// gaps holds each machine's longest time out of service since the victim was named.
	gaps  map[*machine]time.Duration
	stops int
	blame []string
}

func newJudge(s *site) *judge {
	j := &judge{machines: s.machines, client: s.client, served: map[*machine]time.Time{}, gaps: map[*machine]time.Duration{}}
	var running sync.WaitGroup
	ctx := s.t.Context()
	s.t.Cleanup(running.Wait)
	for _, m := range s.machines {
		running.Go(func() { j.probe(ctx, m) })
		running.Go(func() { j.watch(ctx, m) })
	}
	return j
}

// expect names the machine that faults will strike from now on.
func (j *judge) expect(victim *machine, excuse time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.victim, j.excuse = victim, excuse
	clear(j.gaps)
}

// longestGap returns the longest time for which a voter has not served, since
// the victim was named.
func (j *judge) longestGap(m *machine) time.Duration {
	j.mu.Lock()
	defer j.mu.Unlock()
	return max(j.gaps[m], time.Since(j.served[m]))
}

// verdict returns how many stops were judged, and those that cost the quorum.
func (j *judge) verdict() (stops int, blame []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.stops, slices.Clone(j.blame)
}

func (j *judge) isVictim(m *machine) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return m == j.victim
}

func (j *judge) probe(ctx context.Context, m *machine) {
	pause := func() time.Duration {
		if j.isVictim(m) {
			return glance
		}
		return 250 * time.Millisecond
	}
	for ; ctx.Err() == nil; time.Sleep(pause()) {
		if m.serves(ctx) {
			j.mu.Lock()
			j.gaps[m], j.served[m] = max(j.gaps[m], time.Since(j.served[m])), time.Now()
			j.mu.Unlock()
		}
	}
}

// runningEtcd returns the ID of the machine's etcd if that has come up and lives, or else 0.
func (m *machine) runningEtcd() int {
	status, _ := store.Load[cluster.KeeperStatus](store.OS, m.Dir.KeeperStatus()) // There is none before a keeper has run.
	if status == nil || status.State != cluster.KeeperRunning || !sweep.Alive(status.EtcdPID) {
		return 0
	}
	return status.EtcdPID
}

func (j *judge) watch(ctx context.Context, m *machine) {
	for pid := 0; ctx.Err() == nil; time.Sleep(glance) {
		if j.isVictim(m) {
			m.client.ActiveConnection().ResetConnectBackoff()
		}
		if pid != 0 && !sweep.Alive(pid) {
			j.stopped(ctx, m)
			pid = 0
		}
		if pid == 0 {
			pid = m.runningEtcd()
		}
	}
}

func (j *judge) stopped(ctx context.Context, m *machine) {
	j.mu.Lock()
	at, victim := time.Now(), j.victim
	up := slices.DeleteFunc(slices.Clone(j.machines), func(other *machine) bool {
		if other == victim {
			return at.Sub(j.served[other]) > j.excuse
		}
		return other == m || other.runningEtcd() == 0
	})
	j.mu.Unlock()
	if m == victim {
		return
	}
	// A stop for good follows the member's removal, which the list must reflect.
	voters := j.voters(ctx)
	left := slices.DeleteFunc(up, func(other *machine) bool { return !slices.Contains(voters, other) })

	j.mu.Lock()
	defer j.mu.Unlock()
	if j.stops++; slices.Contains(voters, m) && len(left) < cluster.Quorum(len(voters)) {
		j.blame = append(j.blame, fmt.Sprintf("at %s %s stopped, which left %v of the voters %v", at.Format("15:04:05.000"), m, left, voters))
	}
}

// voters returns the voters as soon as a quorum can name them.
func (j *judge) voters(ctx context.Context) []*machine {
	for ; ctx.Err() == nil; time.Sleep(glance) {
		attempt, cancel := context.WithTimeout(ctx, time.Second)
		list, err := j.client.MemberList(attempt)
		cancel()
		if err == nil {
			return slices.DeleteFunc(slices.Clone(j.machines), func(m *machine) bool {
				return !slices.ContainsFunc(list.Members, func(member *etcdserverpb.Member) bool {
					return !member.IsLearner && slices.Contains(member.PeerURLs, m.Address.PeerURL())
				})
			})
		}
	}
	return nil
}

func awaitSeen(t *testing.T, j *judge, voters []*machine) {
	t.Helper()
	harness.Eventually(t, "the judge has seen every voter", func() error {
		j.mu.Lock()
		defer j.mu.Unlock()
		if len(j.served) < len(voters) {
			return fmt.Errorf("it has seen %v", j.served)
		}
		return nil
	})
}

// The test stops a member as a reckless operator would, long after another hung.
func TestJudgeBlamesAStopThatCostsTheQuorum(t *testing.T) {
	s := newSite(t, 1)
	s.elder().Must("apply", "-f", s.Spec("voters: 3\npaused: true"), "--no-wait")
	voters, j := s.votersOf(s.elder().Status()), newJudge(s)
	judged := func(count int) (blame []string) {
		harness.Eventually(t, "the stop is judged", func() error {
			var stops int
			if stops, blame = j.verdict(); stops < count {
				return fmt.Errorf("%d are", stops)
			}
			return nil
		})
		return blame
	}
	awaitSeen(t, j, voters)

	voters[0].Kill(harness.Etcd)
	if blame := judged(1); len(blame) > 0 {
		t.Fatalf("a stop that kept the quorum was blamed: %v", blame)
	}
	s.awaitCalm()

	j.expect(voters[1], s.excuse())
	voters[1].Freeze(harness.Etcd)
	harness.Consistently(t, s.excuse()+time.Second, "the frozen member is down", func() error {
		if voters[1].serves(t.Context()) {
			return fmt.Errorf("%s serves", voters[1])
		}
		return nil
	})
	voters[2].Kill(harness.Etcd)
	if blame := judged(2); len(blame) != 1 {
		t.Fatalf("want one stop blamed, got %v", blame)
	}
}

// A roll that waits for a member stops the next one a fifth of a second after that is back.
func TestJudgeSeesAMemberComeBackBeforeTheNextStop(t *testing.T) {
	s := newSite(t, 1)
	s.patient = true
	s.elder().Must("apply", "-f", s.spec())
	j := newJudge(s)
	for range 2 {
		voters := s.converge()
		victim := voters[slices.IndexFunc(voters, func(m *machine) bool { return m != s.elder() })]
		j.expect(victim, s.excuse())
		awaitSeen(t, j, voters)
		heal := killingEtcd(onBoth((*disk).protect))(victim, nil)
		restart := s.elder().Go("restart")
		// By now no excuse is left, and the victim is back just as a call to it has timed out.
		time.Sleep(2*readTimeout + 100*time.Millisecond - j.longestGap(victim))
		heal()
		restart.Wait().OK()
	}
	if stops, blame := j.verdict(); stops < 2*2 || len(blame) > 0 {
		t.Fatalf("%d stops were judged, and these blamed: %v", stops, blame)
	}
}
