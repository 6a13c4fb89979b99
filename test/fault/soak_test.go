//go:build cluster

package fault

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/test/support/harness"
	"quorate.dev/quorate/test/support/history"
)

var (
	seed     = flag.Uint64("seed", 1, "decides the work, the faults, their victims and their moments")
	duration = flag.Duration("duration", 0, "go on for this long, after every kind of work and fault has had its turn")
	only     = flag.String("faults", "", "strike only with the faults whose names contain this")
)

// tally is what a run has done.
type tally struct {
	rounds, failedJobs, calls, unknownCalls int
	faults                                  map[string]int
}

// deck deals its cards in random order, each once before any is dealt again.
type deck[T any] struct {
	all, left []T
	shuffles  int
}

func (d *deck[T]) deal(random *rand.Rand) T {
	if len(d.left) == 0 {
		d.shuffle(random)
	}
	card := d.left[0]
	d.left = d.left[1:]
	return card
}

func (d *deck[T]) shuffle(random *rand.Rand) {
	d.left, d.shuffles = slices.Clone(d.all), d.shuffles+1
	random.Shuffle(len(d.left), func(i, j int) { d.left[i], d.left[j] = d.left[j], d.left[i] })
}

func (d *deck[T]) dealtAll() bool { return d.shuffles > 1 || d.shuffles == 1 && len(d.left) == 0 }

// soak is a site under faults.
type soak struct {
	*site
	judge  *judge
	writer *harness.Writer
	works  deck[work]
	faults deck[fault]
	// wounds are this round's.
	wounds []wound
}

// wound is what a fault did to a machine.
type wound struct {
	machine      *machine
	harm         harm
	began, ended time.Time
}

func TestFaults(t *testing.T) {
	t.Logf("-seed %d", *seed)
	s := &soak{site: newSite(t, *seed), works: deck[work]{all: works()}}
	s.faults.all = slices.DeleteFunc(s.site.faults(), func(f fault) bool { return !strings.Contains(f.name, *only) })
	s.stackFaults()
	s.tally.faults = map[string]int{}
	s.judge, s.writer = newJudge(s.site), s.Write()
	gauges := s.gauges()

	for time.Since(s.began) < *duration || !s.works.dealtAll() || len(s.tally.faults) < len(s.faults.all) {
		began := time.Now()
		s.round()
		s.explainIfSlow(began)
		s.checkArchives()
		for _, g := range gauges {
			g.values = append(g.values, g.measure())
		}
	}

	written := s.writer.Verify()
	s.compareHashes(s.converge())
	s.elder().Must("backup", "verify")
	struck := 0
	for _, name := range slices.Sorted(maps.Keys(s.tally.faults)) {
		t.Logf("%4d × %s", s.tally.faults[name], name)
		struck += s.tally.faults[name]
	}
	stops, _ := s.judge.verdict()
	t.Logf("%d faults in %d rounds and %s; %d commands failed and were given again; %d stops by quorate kept the quorum",
		struck, s.tally.rounds, time.Since(s.began).Round(time.Second), s.tally.failedJobs, stops)
	t.Logf("%d calls were linearizable, %d of them of unknown outcome; all %d acknowledged writes are kept, and no voter was removed without cause", s.tally.calls, s.tally.unknownCalls, written.Acknowledged)
	for _, g := range gauges {
		if summary, ok := g.check(); ok {
			t.Log(summary)
		} else {
			t.Errorf("%s: %v", summary, g.values)
		}
	}
}

// stackFaults has the first deal pair the faults that excuse no removal with each
// other, so that even the shortest run holds quorate to account for each.
func (s *soak) stackFaults() {
	if len(s.faults.all) == 0 {
		s.t.Fatalf("no fault's name contains %q", *only)
	}
	s.faults.shuffle(s.random)
	slices.SortStableFunc(s.faults.left, func(a, b fault) int { return cmp.Compare(min(a.harm, outage), min(b.harm, outage)) })
}

// round gives one command, strikes one machine a few times meanwhile, and then
// holds the cluster to account. With one victim, a quorum is always possible.
func (s *soak) round() {
	s.tally.rounds++
	connections := make([]clientv3.KV, len(s.machines))
	for i, m := range s.machines {
		connections[i] = m.client
	}
	recorder := history.Record(s.t.Context(), fmt.Sprintf("/history/%d/", s.tally.rounds), connections...)

	blows := []fault{s.faults.deal(s.random), s.faults.deal(s.random)}
	if patient := blows[0].harm == absence || blows[1].harm == absence; patient != s.patient {
		s.patient = patient
		s.elder().Must("apply", "-f", s.spec())
	}
	leader, voters := s.Leader(), s.roster()
	j := s.works.deal(s.random)(s.site)
	victim := s.chooseVictim(j, leader, voters, blows)
	s.wounds = nil
	s.judge.expect(victim, s.excuse())
	s.say("round %d: %s, asked on %s, while %s leads", s.tally.rounds, j.name, j.on, leader)
	args := j.args()
	give := sync.OnceValue(func() *harness.Process { return j.on.Go(args...) })
	// Otherwise the command comes once quorate has no excuse to count on the victim.
	if s.random.IntN(3) > 0 {
		give()
		s.strike(blows[0], victim, nil)
	} else {
		s.strike(blows[0], victim, func() { give() })
	}
	command := give()
	if blows[0].hurtsPeer {
		s.awaitCalm() // Or the next blow would make a second victim.
	}
	s.strike(blows[1], victim, nil)
	s.finish(j, command)
	s.compareHashes(s.converge())
	harness.Check(s.t, s.removedSince(voters, s.excused()...))

	var calls []history.Call
	harness.Eventually(s.t, "the registers can be read", func() (err error) {
		calls, err = recorder.Stop(s.t.Context(), s.client)
		return err
	})
	harness.Check(s.t, history.Check(calls))
	for _, c := range calls {
		if s.tally.calls++; c.Unknown {
			s.tally.unknownCalls++
		}
	}
	if _, blame := s.judge.verdict(); len(blame) > 0 {
		s.t.Fatalf("quorate cost the quorum: %v", blame)
	}
}

// explainIfSlow shows what a round waited for, if it took long.
func (s *soak) explainIfSlow(began time.Time) {
	if time.Since(began) < time.Minute {
		return
	}
	for _, e := range s.elder().Events() {
		if e.Time.After(began) {
			s.t.Logf("    %s %s: %s", e.Time.Local().Format(time.TimeOnly), e.Kind, e.Message)
		}
	}
}

// chooseVictim favours the coordinator and the machine that the job is about.
func (s *soak) chooseVictim(j job, leader *harness.Node, voters roster, blows []fault) *machine {
	candidates := s.inside()
	for _, m := range s.machines {
		if m.Node == leader || m == j.subject {
			candidates = append(candidates, m, m, m)
		}
	}
	for _, f := range blows {
		candidates = slices.DeleteFunc(candidates, func(m *machine) bool {
			// On its first turn, a fault that must cost no member meets one that is to stay.
			wasted := f.harm < outage && s.tally.faults[f.name] == 0 && (voters[m] == 0 || m == s.outside)
			return wasted || f.endsAgent && m == s.elder() || f.blanksNode && m == j.on && m == j.subject
		})
	}
	return pick(s.random, candidates)
}

// strike waits for a random moment, and holds the fault for a random time: most
// briefly, and some for long enough that quorate gives the member up. meanwhile,
// if given, is called when the fault has lasted for as long as an excuse.
func (s *soak) strike(f fault, victim *machine, meanwhile func()) {
	between := func(least, most time.Duration) time.Duration {
		return least + time.Duration(s.random.Int64N(int64(most-least)))
	}
	excuse := s.excuse()
	moment, hold := between(0, 800*time.Millisecond), between(0, 2*time.Second)
	if s.random.IntN(4) == 0 || f.lasts {
		hold = between(excuse, 2*excuse)
	}
	peer := pick(s.random, slices.DeleteFunc(slices.Clone(s.machines), func(m *machine) bool { return m == victim }))

	time.Sleep(moment)
	began := time.Now()
	heal := f.strike(victim, peer)
	if heal == nil {
		return
	}
	s.tally.faults[f.name]++
	s.say("  %s: %s, for %s", victim, f.name, hold.Round(time.Millisecond))
	if meanwhile != nil {
		time.Sleep(excuse)
		s.say("  the command is given now")
		meanwhile()
	}
	time.Sleep(hold)
	if hold >= excuse || meanwhile != nil {
		s.writer.Progress() // The cluster must serve without its victim, whatever quorate has done meanwhile.
	}
	heal()
	s.wounds = append(s.wounds, wound{victim, f.harm, began, time.Now()})
	if f.hurtsPeer {
		s.wounds = append(s.wounds, wound{peer, f.harm, began, time.Now()})
	}
}

// excused returns the machines whose members quorate had a right to remove in this
// round: their data was lost, or the spec says to replace one that is out so long.
func (s *soak) excused() (machines []*machine) {
	// After a partition heals, a connection may take this long to be made again.
	const reconnection = 2 * time.Second
	for _, w := range s.wounds {
		out := max(s.judge.longestGap(w.machine), w.ended.Sub(s.wounds[0].began)) + reconnection
		if w.harm == loss || w.harm == outage && !s.patient && out >= replaceAfter {
			machines = append(machines, w.machine)
		}
	}
	return machines
}
