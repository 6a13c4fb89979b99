package sim

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/rpc"
)

// Run plays the schedule of one seed: a cluster, faults and requests drawn at random,
// and then calm, in which the cluster must converge. It returns the excuses that the
// judge needed, and the first rule that was broken. sample, if set, is shown what
// agents observe on the way.
func Run(t *testing.T, seed uint64, log io.Writer, sample func(rpc.View)) (excuses map[Excuse]bool, err error) {
	t.Helper()
	inBubble(t, seed, log, func(_ *testing.T, script *script) {
		s := &schedule{script: script}
		s.timed, s.sample = true, sample
		// By the seed and not by a draw, which would shift every other schedule.
		if s.start(); seed%kubernetesEvery == 1 {
			s.menu = append(s.menu, kubernetesLines...)
			s.draw(pick(s.World, kubernetesLines...))
		}
		for range 8 + s.rng.IntN(30) {
			for s.broken == nil && s.chance(s.rate) {
				s.draw(pick(s.World, s.menu...))
			}
			s.look(s.host())
			if s.sleep(s.span(time.Millisecond, s.stride)); s.chance(0.1) {
				n := pick(s.World, s.nodes...)
				s.spawn(func() { s.status(n) })
			}
		}
		s.converge()
		excuses, err = s.excused, s.Err()
	})
	return excuses, err
}

// schedule draws a script's lines from the seed.
type schedule struct {
	*script
	// rate is the chance of an event before a pause, and stride the longest pause.
	rate   float64
	stride time.Duration
	// menu is the kinds of event that this run draws from. A few kinds at a time
	// reach corners that all of them together rarely do.
	menu []string
	// grave is set once something has happened that can end in a restore.
	grave bool
	// rollbacks counts those that status advised. After a few, a person who can tries something else.
	rollbacks int
}

func pick[T any](w *World, choices ...T) T { return choices[w.rng.IntN(len(choices))] }

// faults and work are lines of a script, in which N and M stand for any node, L for the
// leader, and S for the node of the step in flight.
var faults = [][]string{
	{"kill N etcd", "kill S etcd", "kill N keeper", "kill L etcd"},
	{"kill N agent", "kill L agent", "kill S agent", "freeze N agent", "freeze L agent"},
	{"freeze N etcd", "freeze S etcd", "freeze N keeper", "freeze S keeper"},
	{"power-off N", "power-off S", "power-off L"},
	{"starve N", "starve S"},
	{"destroy N"},
	{"isolate N", "isolate L", "isolate S", "cut N M", "cut L N"},
	{"delay N 300ms", "delay L 400ms", "delay N 1500ms"},
	{"wipe N", "wipe S", "damage N log", "damage N database", "reinstall N"},
	{"full N data", "read-only N data", "slow N data", "unmount N"},
	{"full N state", "read-only N state", "slow N state", "slow L state"},
	{"tear N record", "tear N keeper/orders", "tear N keeper/memory", "tear N keeper/volume", "tear N node", "tear N claim", "tear N promise", "tear N fence"},
	{"roll-back N data", "roll-back N disk", "image N"},
	{"diverge N", "diverge N alarm"},
	{"move N"},
	{"skew N 10m", "skew N -10m"},
	{"delete-record", "replay-record", "forge-record", "bucket-down"},
	{"fill history", "fill history", "fill mostly-live", "fill live"},
	{"evict N", "intrude"},
}

var work = [][]string{
	{"restore N", "recover N"},
	{"join", "join", "join N"},
	{"remove N", "remove L", "remove S"},
	{"apply voters=1", "apply voters=2", "apply voters=3", "apply voters=3", "apply voters=5", "apply voters=", "apply paused=true", "apply paused=false"},
	{"restart", "restart N", "apply flag=a", "apply flag=b", "rollback", "upgrade N", "apply rebuild=true"},
	{"apply dies=all", "apply hangs=all", "apply dies=N", "apply missing=N", "apply crashes=all", "apply rots=all"},
	{"apply etcd=3.5.36", "apply etcd=3.6.17", "apply etcd=3.7.4", "rollback"},
	{"defrag", "backup"},
	{"hold N", "hold L", "end-hold"},
	{"rotate-ca", "rotate-ca", "finish-ca", "rotate-leaves"},
}

func (s *schedule) start() {
	w := s.World
	voters := pick(w, 1, 2, 3, 3, 3, 3, 3, 4, 5)
	shape := fmt.Sprintf("cluster members=%d replace-after=20s hash-every=15s etcd=%s log=%d old=%d",
		voters, pick(w, "3.5.36", "3.6.17", "3.7.4", "3.7.4"), pick(w, 10, 30_000), pick(w, 0, 0, 0, 1, 2))
	if voters == 1 && w.chance(0.5) {
		shape += " bootstrap=true"
	} else {
		shape += fmt.Sprint(" spares=", pick(w, 0, 0, 1, 2))
	}
	shape += pick(w, "", fmt.Sprint(" voters=", voters), fmt.Sprint(" voters=", voters), " voters=3")
	s.play(shape + pick(w, "", " clients=true") + pick(w, "", "", "", "", "", "", " backups=snapshots", " backups=continuous"))
	s.rate, s.stride = pick(w, 0.1, 0.2, 0.4), pick(w, 20*time.Millisecond, 300*time.Millisecond, time.Second, 3*time.Second)
	for range 2 + w.rng.IntN(4) {
		s.menu = append(s.menu, pick(w, slices.Concat(faults, work)...)...)
	}
	// Faults matter most while there is work to do.
	s.draw(pick(w, pick(w, work...)...))
	s.menu = append(s.menu, "revive N", "reconnect")
	w.odds = odds{drop: pick(w, 0, 0, 0.01, 0.05), pause: pick(w, 0, 0.02, 0.05), crash: pick(w, 0, 0, 0.02)}
}

// draw fills in an event's nodes, and plays it unless it would leave so little
// that only a restore could help.
func (s *schedule) draw(event string) {
	n, other := pick(s.World, s.nodes...), pick(s.World, s.nodes...)
	if leader := s.raft().leader; strings.Contains(event, " L") && leader != nil {
		n, event = leader, strings.Replace(event, " N", " M", 1)
	} else if step := s.settled.Step; strings.Contains(event, " S") && step != nil && s.byID(step.Node) != nil {
		n = s.byID(step.Node)
	}
	verb, _, _ := strings.Cut(event, " ")
	loses := slices.Contains([]string{"destroy", "wipe", "damage", "reinstall", "roll-back", "diverge", "evict"}, verb)
	if loses && s.sound(n) < cluster.Quorum(s.raft().voters()) || event == "join" && len(s.nodes) >= 7 || s.asked > 3 || n.gone {
		return
	}
	s.grave = s.grave || loses || slices.Contains([]string{"restore", "recover", "move"}, verb)
	s.play(strings.NewReplacer("N", n.name, "L", n.name, "S", n.name, "M", other.name).Replace(event))
}

// sound counts the voters whose data is whole, apart from one node's.
func (w *World) sound(but *node) (count int) {
	for _, n := range w.nodes {
		if d := n.own(); n != but && !n.gone && w.precious(d) && d.raft.votes(d.member) {
			count++
		}
	}
	return count
}

func (s *schedule) play(line string) {
	s.trace("> %s", line)
	if err := s.do(line); err != nil {
		panic(err)
	}
}
