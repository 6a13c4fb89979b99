package sim

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/etcd/datadir"
	"quorate.dev/quorate/internal/node/keeper"
	"quorate.dev/quorate/internal/rpc"
)

// intruder is the peer URL of the member that another tool adds.
const intruder = "https://10.9.9.9:2380"

// script changes a world by lines of text. internal/core/plan/testdata/README.md lists them.
type script struct {
	person
	// images are the disks, and backup the data, as they were when the cluster had grown.
	images map[*node]image
	backup data
	// agree answers the prompt that was left open.
	agree func()
}

// Play gives use a function that plays one line, in a world that writes to log what
// happens. Its error is a line that makes no sense, or a broken rule.
func Play(t *testing.T, log io.Writer, use func(t *testing.T, play func(line string) error)) {
	t.Helper()
	inBubble(t, 0, log, func(t *testing.T, s *script) {
		t.Helper()
		use(t, func(line string) error {
			if strings.HasPrefix(line, "cluster") {
				s.close()
				*s = script{person: person{World: newWorld(0, log)}}
				s.begin()
			}
			return cmp.Or(s.do(line), s.Err())
		})
	})
}

// inBubble runs a world on one processor, where goroutines that wake together run in turn.
func inBubble(t *testing.T, seed uint64, log io.Writer, play func(*testing.T, *script)) {
	t.Helper()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	synctest.Test(t, func(t *testing.T) {
		s := &script{person: person{World: newWorld(seed, log)}}
		s.begin()
		defer func() { s.close() }()
		play(t, s)
	})
}

func (s *script) named(name string) *node {
	return s.find(func(n *node) bool { return n.name == name })
}

func (s *script) do(line string) error {
	line, dryRun := strings.CutSuffix(line, " --dry-run")
	verb, rest, _ := strings.Cut(line, " ")
	name, detail, _ := strings.Cut(rest, " ")
	if n := s.named(name); n != nil && (s.onProcesses(n, strings.TrimSpace(verb+" "+detail)) || s.onDisks(n, verb, detail) || s.onNode(n, verb, detail)) {
		return nil
	}
	if s.request(verb, rest, dryRun) || s.onWorld(line) {
		return nil
	}
	switch d, err := time.ParseDuration(rest); {
	case verb == "cluster":
		return s.cluster(rest)
	case verb == "apply":
		return s.apply(rest, dryRun)
	case verb == "run" && err == nil:
		s.run(d, "")
	case verb == "run-until":
		s.run(patience, rest)
	case verb == "stop-at":
		began := s.now()
		s.awaited = rest
		if s.until(s.life, func() bool { return s.awaited == "" || s.now()-began > patience }); s.awaited != "" {
			return fmt.Errorf("no line says %q", rest)
		}
	default:
		return fmt.Errorf("cannot play %q", line)
	}
	return nil
}

func (s *script) onProcesses(n *node, what string) bool {
	switch what {
	case "kill etcd":
		s.harm(n)
		s.exit(n, killedDeath)
	case "kill keeper":
		s.harm(n)
		s.kill(n.keeper)
	case "kill agent":
		s.kill(n.agent)
	case "freeze etcd":
		if s.harm(n); n.etcd != nil {
			n.etcd.frozen = true
		}
	case "freeze keeper":
		s.freeze(n.keeper)
	case "freeze agent":
		s.freeze(n.agent)
	case "starve":
		n.starved = true
	case "pause":
		n.pauses = true
	case "power-off", "destroy":
		s.powerOff(n)
		n.gone = n.gone || what == "destroy"
	case "revive":
		s.revive(n)
	case "upgrade":
		s.restartAgent(n, func() { n.old = false })
	default:
		return false
	}
	return true
}

func (s *script) onDisks(n *node, verb, which string) bool {
	v := n.volume
	if which == "state" {
		v = n.root
	}
	switch verb {
	case "full":
		v.full = true
	case "read-only":
		v.readOnly = true
	case "slow":
		v.slow = 1500 * time.Millisecond
	case "unmount":
		s.reboot(n, func() { n.unmounted = true })
	case "tear":
		s.tear(n, which)
	case "wipe": // A running etcd goes on with its open files.
		s.harm(n)
		delete(n.volume.root.entries, "etcd")
	case "damage":
		s.spoil(n, func(d *data) { d.damaged, d.unreadable = true, which == "log" })
		s.exit(n, killedDeath)
	case "diverge":
		if s.spoil(n, func(d *data) { d.hash = uint32(s.next()) }); which == "alarm" && s.serves(n) {
			s.raise(n.etcd.raft, cluster.Alarm{Kind: cluster.Corrupt, Member: n.etcd.member})
		}
	case "image":
		s.images[n] = n.image()
	case "roll-back":
		s.rollBack(n, s.images[n], which == "disk")
	case "reinstall":
		s.reboot(n, func() { s.format(n) })
		s.ask(func() { s.join(n) })
	default:
		return false
	}
	return true
}

func (s *script) onNode(n *node, verb, argument string) bool {
	switch d, err := time.ParseDuration(argument); {
	case verb == "cut" && s.named(argument) != nil:
		s.cut(n, s.named(argument))
	case verb == "isolate":
		for _, other := range s.nodes {
			s.cut(n, other)
		}
	case verb == "delay" && err == nil:
		s.harm(n)
		n.delay = d
	case verb == "skew" && err == nil:
		// A process measures its own intervals with a clock that does not jump.
		s.restartAgent(n, func() { n.skew.Store(int64(d)) })
	case verb == "move":
		s.harm(n)
		s.restartAgent(n, func() { n.moveTo(fmt.Sprintf("10.0.%d.%d", n.address.Host[5]-'0'+1, n.index+1)) })
	case verb == "accept-disk":
		files := keeper.Files{Disk: datadir.Disk{Disk: disk{&process{w: s.World, n: n}}}, Dir: stateDir}
		s.outside(func() { _ = files.ForgetVolume() }) // There may be none.
	case verb == "evict":
		s.evict(n)
	case verb == "restore" && argument == "at-prompt":
		s.ask(func() { s.agree = s.newEpoch(n, cluster.Restore, s.backup) })
	case verb == "restore" || verb == "recover":
		s.ask(func() { s.newEpoch(n, cluster.EpochKind(verb), s.backup)() })
	case verb == "join":
		s.ask(func() { s.join(n) })
	case verb == "cordon" || verb == "uncordon":
		s.ask(func() { s.cordon(n, verb == "cordon") })
	case verb == "mark":
		s.mark(n, cluster.Marks{Arbiter: argument == "arbiter", ClusterAPI: argument == "cluster-api"})
	default:
		return false
	}
	return true
}

func (s *script) onWorld(line string) bool {
	switch line {
	case "join":
		return s.onNode(s.newNode(), line, "")
	case "reconnect":
		s.cuts, s.bucket.down = [maxNodes][maxNodes]bool{}, false
	case "bucket-down":
		s.bucket.down = true
	case "delete-record":
		s.overwriteRecord(nil)
	case "replay-record":
		s.overwriteRecord(s.images[s.nodes[0]].held.bytes)
	case "forge-record":
		s.overwriteRecord(s.forgery())
	case "fill history", "fill mostly-live", "fill live":
		s.fill(map[string]int64{"fill mostly-live": 90, "fill live": 100}[line])
	case "fragment":
		for _, n := range s.nodes {
			cmp.Or(n.own(), new(data)).size += 200 * mebibyte
		}
	case "evict-learner":
		if i := slices.IndexFunc(s.raft().members, func(m cluster.Member) bool { return m.Learner }); i >= 0 {
			_ = s.removeMember(s.raft().leader, s.raft().members[i].ID) // etcd may refuse.
		}
	case "intrude":
		_ = s.addLearner(s.raft().leader, intruder) // etcd may refuse.
	case "age-ca":
		for _, n := range s.nodes {
			s.onNode(n, "skew", "61320h")
		}
	case "backup":
		s.ask(func() { s.operate(s.host(), rpc.OperationRequest{}) })
	case "agree":
		s.ask(s.agree)
	case "abort":
		s.ask(func() {
			receipt, err := call(s.World, s.host(), rpc.LiftAll, rpc.Attempt{})
			s.report(s.host(), receipt, err)
		})
	case "run":
		s.run(0, "")
	case "status":
		s.printStatus()
	default:
		return false
	}
	return true
}

func (s *script) request(verb, rest string, dryRun bool) bool {
	holder := max(slices.IndexFunc(cmp.Or(s.settled, &sealed{Record: new(cluster.Record)}).Nodes, func(n cluster.Node) bool { return n.Hold != "" || n.Cordoned }), 0)
	req, known := map[string]plan.Request{
		"remove": {Remove: rest}, "hold": {Hold: rest}, "end-hold": {}, "restart": {Restart: rest == "", RestartNode: rest}, "defrag": {Defrag: true},
		"rollback": {}, "rotate-leaves": {RotateLeaves: true}, "rotate-ca": {RotateCA: &plan.RotateCA{}}, "finish-ca": {FinishCA: true},
	}[verb]
	if req.DryRun = dryRun; verb == "end-hold" {
		req.EndHold = s.settled.Nodes[holder].Name
	}
	if to, _ := strconv.ParseInt(rest, 10, 64); verb == "rollback" {
		s.ask(func() { s.rollBackRevision(to) })
	} else if known {
		s.ask(func() { s.submit(req) })
	}
	return known
}

// run lets time pass: for a while, until an event whose message holds the given
// words, or else until nothing has happened for ten seconds.
func (s *script) run(limit time.Duration, until string) {
	s.lastEffect = s.now()
	began, before := s.now(), s.settled
	s.until(s.life, func() bool {
		said := s.settled != before && until != "" && strings.Contains(s.settled.Events[len(s.settled.Events)-1].Message, until)
		return said || s.broken != nil || s.now()-began >= cmp.Or(limit, patience) || limit == 0 && s.asked == 0 && s.now()-s.lastEffect > 10*time.Second
	})
	if limit == 0 {
		s.trace("next: %s", s.whatNext())
	}
}

func (s *script) printStatus() {
	status := s.status(s.host())
	for _, m := range status.Members {
		role := string(m.Role)
		if m.Leader {
			role = "leader"
		}
		if m.Arbiter {
			role += " (arbiter)"
		}
		s.trace("%s", strings.TrimSpace(fmt.Sprintf("%-3s %-7s %-9s %s", m.Name, role, m.Health, m.Message)))
	}
	for _, w := range status.Warnings {
		s.trace("warning: %s", w.Message)
	}
	holding := map[string]bool{}
	for _, c := range status.Conditions {
		if c.Status == metav1.ConditionTrue {
			holding[c.Type] = true
		}
		if c.Type == v1alpha1.Degraded && holding[c.Type] {
			s.trace("degraded: %s", c.Message)
		}
	}
	s.trace("conditions: %s", strings.Join(slices.Sorted(maps.Keys(holding)), ", "))
	s.trace("next: %s", status.Next)
}
