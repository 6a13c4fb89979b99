package sim

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"quorate.dev/quorate/test/support/harness"
)

var search = flag.Bool("search", false, "look for each mutant from seed 1, and not from its known seed")

// mutant is a flaw that is put into the product's source.
type mutant struct {
	name string
	rule int
	// seed is the first that catches it. `make sim-mutants` finds it again.
	seed  int
	edits []edit
}

// edit puts code before the one line of a file under internal/ that holds the text at.
type edit struct{ file, at, code string }

var mutants = []mutant{
	{"pushed-out-archive", 7, 177, []edit{
		{"node/keeper/start.go", "if data.Member != 0 && data.Member == k.unserved", "k.unserved = 0"},
		{"etcd/datadir/archive.go", "	if d.InUse(path) {\n\t\treturn \"\", fmt.Errorf(\"cannot archive", "d.Reader = noStubs{d.Reader}"},
		{"etcd/datadir/archive.go", "var kept int", "return archives[:len(archives)-KeptArchives]"},
	}},
	{"full-disk", 14, 653, []edit{{"node/keeper/disk.go", "silent := death.Blame ==", "return cluster.DiskWait{}"}}},
	{"unmounted-volume", 14, 189, []edit{{"node/keeper/volume.go", "missing := func(format string", "return cluster.DiskWait{}, home{}"}}},
	{"late-crash", 15, 56, []edit{
		{"core/plan/crashes.go", "// Served is cut to whole seconds.", "return streak{}"},
		{"core/plan/crashes.go", "for _, n := range filter(v.stayingMembers(), v.crashing)", "return nil"},
	}},

	{"steps-go-on-in-maintenance", 1, 8, []edit{{"core/plan/hold.go", `return wait("%s is held`, `return wait("held").yielding(true)`}}},
	{"restart-is-done-once-ordered", 1, 14, []edit{
		{"core/plan/restart.go", "if !reverted && !serves {", "serves = true"},
		{"core/plan/safety.go", "// One missed probe does not make", `return ""`},
	}},
	{"learner-is-added-with-no-step", 2, 1, []edit{
		{"core/plan/grow.go", `reason := fmt.Sprintf("the cluster has`, `return v.act(Action{Kind: AddLearner, PeerURL: n.Address.PeerURL()}, "add")`},
	}},
	{"overdue-promotion-is-dropped", 2, 0, []edit{
		{"core/plan/grow.go", "ready := v.reliable(n) && v.holdsWithout", "if v.overdue(4*time.Second) { e := v.edit(); e.Step, e.Spec.Paused = nil, true; return e.write() }"},
	}},
	{"silent-voter-is-counted-on", 3, 122, []edit{{"core/plan/safety.go", "// One missed probe does not make", "if !slices.ContainsFunc(shaky, v.following) { return \"\" }"}}},
	{"nothing-is-rebuilt", 4, 8, []edit{{"core/plan/remove.go", "return firstToAct(filter(v.stayingMembers(), v.lost)", "return nil"}}},
	{"silent-learner-is-promoted", 5, 483, []edit{
		{"core/plan/grow.go", "	var waiting *Decision\n\tfor _, n := range filter(v.learners(), v.promotable)",
			"for _, n := range filter(v.learners(), v.promotable) { if v.unhealthy(n) { return v.edit().begin(cluster.Step{Kind: cluster.StepPromote}, n).write() } }"},
		{"core/plan/grow.go", "ready := v.reliable(n) && v.holdsWithout", `if v.unhealthy(n) { return v.act(Action{Kind: PromoteLearner, Member: n.Member}, "promote") }`},
	}},
	{"wiped-voter-returns-as-itself", 5, 74, []edit{{"core/gate/gate.go", "self := in.List.ByID(o.Member)", "if in.Data.Kind == cluster.NoData { return Verdict{Action: Join} }"}}},
	{"empty-directory-founds", 6, 180, []edit{{"core/gate/gate.go", `Reason: in.lack() + ", and no quorum answers; "`, "return Verdict{Action: Found}"}}},
	{"data-is-overwritten", 7, 8, []edit{{"core/gate/gate.go", "v.Elect = v.Action == Found", "if v.Action == Archive && in.Orders.Member != 0 { v.Action = Join }"}}},
	{"own-log-is-archived", 7, 13, []edit{{"core/gate/gate.go", "switch seen := in.acknowledged(); {", "return Verdict{Action: Archive}"}}},
	{"voter-is-replaced-at-once", 8, 28, []edit{{"core/plan/remove.go", "dead := filter(v.voters(), func(n *cluster.Node) bool { return n.Removing", "after = 0"}}},
	{"bad-change-is-not-undone", 9, 16, []edit{{"node/keeper/life.go", "if damning && k.memory.onTrial", "damning = false"}}},
	{"probes-wait-long", 10, 8, []edit{{"node/observe/observer.go", "ctx, cancel := context.WithTimeout(o.life, r.timeout)", "r.timeout = time.Minute"}}},
	{"health-is-not-damped", 11, 28, []edit{{"core/plan/health.go", `cause := "etcd does not answer: "`, "brief = false"}}},
	{"preview-goes-ahead", 12, 5, []edit{{"node/epoch/lead.go", "	_, o, err := n.judge(ctx, a)\n	return o, err", "n.FenceAll(ctx, a); n.BeginEpoch(ctx, a)"}}},
	{"recovery-hides-a-loss", 12, 0, []edit{{"core/plan/epoch_plan.go", "	switch {\n	case !slices.ContainsFunc(survivors, voted):", "seen, lost = 0, nil"}}},
	{"alarm-stops-the-record", 13, 11, []edit{{"node/record/writer.go", "own, err := w.Replica.Promise(w.Ballot)", "return ErrStale"}}},
	{"forged-record-is-taken", 16, 10, []edit{{"pki/seal.go", "if mac, err := secret.mac(f.Format, e.Record)", "e.MAC, _ = secret.mac(f.Format, e.Record)"}}},
	{"killed-etcd-stays-down", 17, 46, []edit{{"node/keeper/life.go", "k.retry.Reset(backoff(25*time.Millisecond", "if death.Blame == etcdlog.Signal { return }"}}},
	{"conditions-ignore-problems", 18, 5, []edit{{"core/plan/status.go", "status.Problems, status.Warnings = published", "status.Conditions = v.conditions(next, nil)"}}},
}

// scripts reach the mutants that need a fault at one exact point.
var scripts = map[string]string{
	"overdue-promotion-is-dropped": "cluster members=3; join; run-until promote n4; pause n1; run; revive n1; run",
	"recovery-hides-a-loss":        "cluster members=3 clients=true; isolate n3; run 30s; recover n3; run 30s",
}

// helpers is what the edits of a package need beside their switch.
var helpers = map[string]string{"datadir": "type noStubs struct{ Reader }\nfunc (noStubs) Stub(string) bool { return false }\n"}

// A simulator that cannot fail proves nothing. Random schedules, aimed at no mutant,
// must catch each that has no script at the rule that it breaks.
func TestEachMutantIsCaught(t *testing.T) {
	binary := buildMutants(t)
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			first, schedules := m.seed, 400 // A change to the product may shift the seed.
			if *search {
				first, schedules = 1, 10_000
			}
			cmd := exec.CommandContext(t.Context(), binary, "-test.run=^TestSchedules$", "-test.v", "-test.timeout=0",
				fmt.Sprint("-rule=", m.rule), fmt.Sprint("-first=", first), fmt.Sprint("-schedules=", schedules), "-play="+scripts[m.name])
			cmd.Env = append(os.Environ(), "QUORATE_MUTANT="+m.name)
			out, err := cmd.CombinedOutput()
			if err != nil {
				t.Fatalf("%v; `make sim-mutants RUN=%s` looks further:\n%s", err, m.name, out)
			}
			t.Logf("%s", regexp.MustCompile("caught by.*").Find(out))
		})
	}
}

// buildMutants returns this package's tests, built with every edit behind a switch.
func buildMutants(t *testing.T) string {
	t.Helper()
	internal, err := filepath.Abs("../../internal")
	harness.Check(t, err)
	sources := map[string]string{}
	for _, m := range mutants {
		for _, e := range m.edits {
			path := filepath.Join(internal, e.file)
			if sources[path] == "" {
				source, err := os.ReadFile(path)
				harness.Check(t, err)
				sources[path] = string(source)
			}
			if count := strings.Count(sources[path], e.at); count != 1 {
				t.Fatalf("%s: %s holds %q %d times", m.name, e.file, e.at, count)
			}
			line := strings.LastIndexByte(sources[path][:strings.Index(sources[path], e.at)+1], '\n') + 1
			sources[path] = fmt.Sprintf("%sif mutant == %q { %s }\n%s", sources[path][:line], m.name, e.code, sources[path][line:])
			pkg := filepath.Base(filepath.Dir(path))
			sources[filepath.Join(filepath.Dir(path), "mutant.go")] = "package " + pkg + "\nimport \"os\"\nvar mutant = os.Getenv(\"QUORATE_MUTANT\")\n" + helpers[pkg]
		}
	}
	dir := t.TempDir()
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, source := range sources {
		overlay.Replace[path] = filepath.Join(dir, fmt.Sprint(len(overlay.Replace), ".go"))
		harness.Check(t, os.WriteFile(overlay.Replace[path], []byte(source), 0o600))
	}
	list, err := json.Marshal(overlay)
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(filepath.Join(dir, "overlay.json"), list, 0o600))
	binary := filepath.Join(dir, "mutants")
	if out, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", filepath.Join(dir, "overlay.json"), "-o", binary).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return binary
}
