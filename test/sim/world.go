// Package sim runs quorate's real agent and keeper in a simulated world. It models
// only what lies behind their ports: etcd (raft.go, calls.go, server.go), disks
// (disk.go, data.go), processes (process.go, platform.go), the network and a bucket.
//
// Time is that of testing/synctest. Every effect waits for a moment that the seed
// decides, so the seed orders them. The judge goes by the world's own truth, which no
// agent sees. schedule.go draws faults from a seed, and script.go reads them.
//
// When the faults end, the cluster must become what its spec asks for; a simulated person
// helps only where the rules say that one must. TestEachMutantIsCaught puts flaws into
// the product's source, one or more for each rule, and TestTheModelAnswersAsEtcdDoes
// compares the model's membership calls with stock etcd's. Every member sees a change of
// membership at once, of etcd's keys only the record has a value, and a node of the first
// level is today's code stating that level.
//
// Go's select is not seeded, and a change to the product changes what a seed does. So a
// failure prints its own trace; keep a finding as a transcript.
package sim

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/store"
)

const (
	maxNodes = 12
	// tick is how often etcd's model moves on.
	tick = 50 * time.Millisecond

	stateDir  store.Dir = "/state"
	dataMount           = "/data"
	dataDir             = dataMount + "/etcd"
)

// World is one simulation. Its code runs under mu, which it gives up only to wait.
type World struct {
	mu sync.Mutex
	// moved is broadcast at every tick, and when a process thaws or dies.
	moved *sync.Cond
	seed  uint64
	rng   *rand.Rand
	// now is the time since the world began.
	now   func() time.Duration
	wakes map[time.Duration]bool
	// life ends with the world, and running holds all that it has started.
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	log io.Writer
	// timed puts the time on each line of the log.
	timed bool
	// lastEffect is when anything last happened, and said the last lines of the log.
	lastEffect time.Duration
	said       map[string]time.Duration
	// awaited is set until a line of the log holds it.
	awaited string

	nodes []*node
	// cuts[a][b] is set while a's packets do not reach b.
	cuts [maxNodes][maxNodes]bool
	// rafts lists the epochs, oldest first.
	rafts  []*raft
	bucket bucket
	// busy is set while clients write.
	busy bool
	odds odds
	// sample, if set, is shown what agents observe.
	sample func(rpc.View)
	// serial numbers files, processes and addresses.
	serial, members uint64
	judge
}

// node is a machine.
type node struct {
	index          int
	name           string
	id             cluster.NodeID
	address        cluster.Address
	peerURL        string
	skew, readings atomic.Int64
	// calls counts those that its processes have made.
	calls int
	// delay is added to each round trip to it.
	delay time.Duration
	// gone marks a machine that never comes back, and old one whose quorate is of the first level.
	off, gone, old bool
	// pauses has its agent stop just before its next effect.
	pauses bool
	// starved has its etcd killed as soon as it has made its log.
	starved bool

	root, volume *volume
	unmounted    bool
	watches      []*watch
	certs        certs

	agent, keeper *process
	port, socket  *listener
	etcd          *server
	dossier
}

func newWorld(seed uint64, log io.Writer) *World {
	began := time.Now()
	w := &World{seed: seed, rng: rand.New(rand.NewPCG(seed, 0)), log: log, wakes: map[time.Duration]bool{}, said: map[string]time.Duration{}, judge: newJudge()}
	w.now, w.moved = func() time.Duration { return time.Since(began) }, sync.NewCond(&w.mu)
	w.life, w.end = context.WithCancel(context.Background())
	w.bucket = bucket{w: w, objects: map[string]object{}}
	return w
}

// begin sets time going. The caller holds the world until it calls close.
func (w *World) begin() {
	w.mu.Lock()
	w.spawn(func() {
		for w.life.Err() == nil {
			w.sleep(tick)
			for _, r := range w.rafts {
				w.stepRaft(r, tick)
			}
			for _, n := range w.nodes {
				w.stepServer(n)
			}
			w.watch()
			w.moved.Broadcast()
		}
	})
}

func (w *World) close() {
	w.log = nil
	w.end()
	for _, n := range w.nodes {
		w.powerOff(n)
	}
	w.mu.Unlock()
	w.running.Wait()
	time.Sleep(time.Minute) // Timers of the dead run out.
}

// spawn runs more of the world's code beside the caller's.
func (w *World) spawn(f func()) {
	w.running.Go(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		f()
	})
}

// outside runs quorate's code, which calls back into the world.
func (w *World) outside(f func()) {
	w.mu.Unlock()
	defer w.mu.Lock()
	f()
}

// sleep ends at a moment of its own, since timers that are due together fire in any order.
func (w *World) sleep(d time.Duration) {
	end := w.now() + d
	for w.wakes[end] {
		end++
	}
	w.wakes[end] = true
	defer delete(w.wakes, end)
	w.outside(func() { time.Sleep(end - w.now()) })
}

// until waits for a condition, and reports whether it came before ctx ended.
func (w *World) until(ctx context.Context, holds func() bool) bool {
	for !holds() {
		if ctx.Err() != nil || w.life.Err() != nil {
			return false
		}
		w.moved.Wait()
	}
	return true
}

// luck returns a number in [0, 1) that only the seed and the arguments decide. A
// shared stream would make every draw depend on the order of all goroutines.
func (w *World) luck(n *node, what string, at time.Duration) float64 {
	h := w.seed*31 + uint64(n.index)
	for _, c := range []byte(what) {
		h = h*1099511628211 ^ uint64(c)
	}
	return float64(rand.NewPCG(h, uint64(at)).Uint64()>>11) / (1 << 53)
}

func (w *World) strikes(odds float64, n *node, what string) bool {
	return odds > 0 && w.luck(n, what, w.now()/tick) < odds
}

// latency is how long one kind of effect takes on a machine.
func (w *World) latency(n *node, what string) time.Duration {
	return time.Duration((0.5 + w.luck(n, what, 0)) * float64(time.Millisecond))
}

// trace logs a line, unless it only repeats one.
func (w *World) trace(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	before, repeats := w.said[line]
	if w.said[line] = w.now(); repeats && strings.Contains(line, " tries to ") && w.now()-before < time.Minute {
		return
	}
	if w.awaited != "" && strings.Contains(line, w.awaited) {
		w.awaited = ""
		w.moved.Broadcast()
	}
	if w.lastEffect = w.now(); w.log != nil && w.timed {
		fmt.Fprintf(w.log, "%9.3f %s\n", w.now().Seconds(), line)
	} else if w.log != nil {
		fmt.Fprintln(w.log, line)
	}
}

func (w *World) next() uint64 {
	w.serial++
	return w.serial
}

// raft returns the epoch that a person has last chosen.
func (w *World) raft() *raft { return w.raftOf(w.settled.Epoch.Cluster) }

func (w *World) raftOf(id cluster.ID) *raft { return w.rafts[id-w.rafts[0].id] }

func (w *World) newNode() *node {
	n := &node{index: len(w.nodes), name: fmt.Sprint("n", len(w.nodes)+1)}
	n.moveTo(fmt.Sprint("10.0.0.", n.index+1))
	w.nodes = append(w.nodes, n)
	w.format(n)
	return n
}

func (n *node) moveTo(host string) {
	n.address = cluster.Address{Host: host, Port: cluster.DefaultPort}
	n.peerURL = n.address.PeerURL()
}

// clock differs a little from node to node, or they would all look at the same instants. It also
// gains a nanosecond at each reading, so that a node's loops wake at a beat in a fixed order.
func (n *node) clock() time.Time {
	return time.Now().Add(time.Duration(n.skew.Load()+n.readings.Add(1)) + time.Duration((113_017+n.index*379_007)%900_000)*time.Microsecond)
}

func (n *node) level() cluster.Level {
	if n.old {
		return cluster.FirstLevel
	}
	return cluster.CurrentLevel
}

func (w *World) find(match func(*node) bool) *node {
	if i := slices.IndexFunc(w.nodes, match); i >= 0 {
		return w.nodes[i]
	}
	return nil
}

func (w *World) byID(id cluster.NodeID) *node {
	return w.find(func(n *node) bool { return n.id == id })
}

// at returns the machine of a node, or else the one that has its address now.
func (w *World) at(entry *cluster.Node) *node {
	return cmp.Or(w.byID(entry.ID), w.find(func(n *node) bool { return n.address == entry.Address }))
}
