package platform_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/etcd/datadir"
	"quorate.dev/quorate/internal/pki"
	"quorate.dev/quorate/internal/platform"
	"quorate.dev/quorate/internal/sys/store"
	"quorate.dev/quorate/test/support/harness"
	"quorate.dev/quorate/test/support/harness/sweep"
)

// suite is what the agent relies on from any platform. test/lab tries a real kubelet.
var suite = map[string]func(*rig){
	"a fresh node is idle":               freshNodeIsIdle,
	"the layout holds the certificates":  layoutHoldsCertificates,
	"Check judges a configuration":       checkJudgesConfiguration,
	"a pin outlasts its source":          pinOutlastsSource,
	"another version is not pinned":      anotherVersionIsNotPinned,
	"damaged pins are found":             damagedPinsAreFound,
	"Prune keeps what is named":          pruneKeepsWhatIsNamed,
	"taken ports are found":              takenPortsAreFound,
	"Ensure and Stop can be repeated":    ensureAndStopCanBeRepeated,
	"a frozen keeper is found and ended": frozenKeeperIsEnded,
	"a fresh node has no handover":       freshNodeHasNoHandover,
	"a release outlives the agent":       releaseOutlivesAgent,
	"care finds nothing on a sound node": careFindsNothing,
	"a lost site is worked out again":    lostSiteIsWorkedOut,
}

func TestPlatforms(t *testing.T) {
	for name, setUp := range platforms {
		for claim, test := range suite {
			t.Run(name+"/"+claim, func(t *testing.T) { test(newRig(t, setUp)) })
		}
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got %v, want an error with %q", err, phrase)
	}
}

func awaitEnd(t *testing.T, status *cluster.KeeperStatus) {
	t.Helper()
	harness.Eventually(t, "the keeper and etcd have ended", func() error {
		if sweep.Alive(status.PID) || sweep.Alive(status.EtcdPID) {
			return errors.New("one of them is left")
		}
		return nil
	})
}

func freshNodeIsIdle(r *rig) {
	t := r.t
	equal(t, "manifests", r.Manifests(), platform.NoManifests)
	equal(t, "keepers", r.Keepers(), 0)
	equal(t, "damaged pins", r.DamagedPins(), nil)
	for range 2 {
		equal(t, "looks at a keeper that is not there", r.LookAtKeeper(), 0)
	}
	harness.Check(t, errors.Join(r.CheckExecutable(), r.Prune(nil), r.Stop(t.Context()), r.StopAll(t.Context()), r.Leave()))

	site, err := r.OpenSite(t.Context(), r.node, func(from string) error { return errors.New("asked to move from " + from) })
	harness.Check(t, err)
	equal(t, "data directory", site.DataDir, r.node.DataDir)
	equal(t, "a site is stored", store.Exists(store.OS, r.dir.Site()), false)
}

func layoutHoldsCertificates(r *rig) {
	t := r.t
	r.certify(t)
	layout := r.Layout()
	equal(t, "the next agent's layout", r.open().Layout(), layout)
	_, err := pki.ReadPool(layout.CA)
	harness.Check(t, err)
	var files []string
	for _, pair := range []cluster.KeyPair{{Cert: layout.CA, Key: layout.CAKey}, layout.Server, layout.Peer, layout.Client} {
		_, err := pki.LoadPair(pair)
		harness.Check(t, err)
		files = append(files, pair.Cert, pair.Key)
	}
	slices.Sort(files)
	equal(t, "distinct files", slices.Compact(slices.Clone(files)), files)
	if !strings.HasPrefix(layout.Client.Key, r.dir.PKI()) {
		t.Errorf("quorate's own key is at %s, outside its state directory", layout.Client.Key)
	}
}

func checkJudgesConfiguration(r *rig) {
	t := r.t
	revision := r.revision(t, 1)
	version, err := r.Check(t.Context(), revision.Config)
	harness.Check(t, err)
	equal(t, "version", version, revision.Version)
	equal(t, "Check has pinned", store.Exists(store.OS, r.PinOf(revision).Path), false)
	_, err = r.Check(t.Context(), r.misfit)
	wantError(t, err, "set spec.etcd.")

	program, config := r.prepare(t, revision), revision.Config
	config.ExtraArgs = map[string]string{"snapshot-count": "500"}
	harness.Check(t, r.CheckFlags(t.Context(), program, config))
	for flag, refusal := range map[string]string{"no-such-flag": "not defined: -no-such-flag", "data-dir": "belongs to quorate"} {
		config.ExtraArgs = map[string]string{flag: "1"}
		_, err := r.Check(t.Context(), config)
		wantError(t, err, refusal)
		wantError(t, r.CheckFlags(t.Context(), program, config), refusal)
	}
}

func pinOutlastsSource(r *rig) {
	t := r.t
	revision := r.revision(t, 4)
	revision.Config.ExtraArgs = map[string]string{"snapshot-count": "500"}
	pin, program := r.PinOf(revision), r.prepare(t, revision)
	if program.Revision != 4 || program.Version != revision.Version || !slices.Contains(program.Flags, "--snapshot-count=500") {
		t.Errorf("prepared %+v", program)
	}
	equal(t, "what PinOf foretold", pin, cluster.Program{Path: program.Path, Image: program.Image})

	harness.Check(t, os.RemoveAll(r.source(4)))
	r.Platform = r.open()
	equal(t, "the next agent's program", r.prepare(t, revision), program)
	if said := r.box.Run(r.box.Command(program.Path, "--version")).OK(); !strings.Contains(said, revision.Version.String()) {
		t.Errorf("the pin says %q", said)
	}
}

func anotherVersionIsNotPinned(r *rig) {
	t := r.t
	revision := r.revision(t, 1)
	revision.Version.Patch++
	_, err := r.Prepare(t.Context(), revision)
	wantError(t, err, "on this node, not "+revision.Version.String())
	equal(t, "a pin is left", store.Exists(store.OS, r.PinOf(revision).Path), false)
}

func damagedPinsAreFound(r *rig) {
	t := r.t
	revision := r.revision(t, 1)
	program := r.prepare(t, revision)
	r.prepare(t, r.revision(t, 2))
	equal(t, "damaged pins at first", r.DamagedPins(), nil)
	for _, remains := range []string{"", "\x00\x00\x00\x00", "\x7fELF"} {
		harness.Check(t, store.OS.WriteFile(program.Path, []byte(remains), 0o700))
		equal(t, fmt.Sprintf("damaged pins with %q", remains), r.DamagedPins(), []string{program.Path})
	}
	harness.Check(t, os.Remove(program.Path))
	equal(t, "the program pinned anew", r.prepare(t, revision), program)
	equal(t, "damaged pins at last", r.DamagedPins(), nil)
}

func pruneKeepsWhatIsNamed(r *rig) {
	t := r.t
	recorded := r.revision(t, 2)
	programs := []cluster.Program{r.prepare(t, r.revision(t, 1)), r.prepare(t, recorded), r.prepare(t, r.revision(t, 3))}
	for range 2 {
		harness.Check(t, r.Prune([]cluster.Program{programs[0], r.PinOf(recorded)}))
		for i, kept := range []bool{true, true, false} {
			equal(t, fmt.Sprint("the pin of revision ", i+1, " is kept"), store.Exists(store.OS, programs[i].Path), kept)
		}
	}
}

func takenPortsAreFound(r *rig) {
	t := r.t
	at := r.node.Address
	for _, port := range []string{at.String(), at.Peer(), at.EtcdMetrics(), at.Probes()} {
		harness.Check(t, r.PortsFree(at))
		l, err := net.Listen("tcp", port)
		harness.Check(t, err)
		wantError(t, r.PortsFree(at), "cannot listen on "+port)
		equal(t, "etcd listens, with "+port+" taken", r.EtcdListens(at), port == at.EtcdMetrics())
		harness.Check(t, l.Close())
	}
}

func ensureAndStopCanBeRepeated(r *rig) {
	t := r.t
	orders := r.found(t)
	first := r.serve(t, orders)
	for _, agent := range []platform.Platform{r.Platform, r.open()} {
		r.Platform = agent
		harness.Check(t, r.Revive(t.Context(), orders))
		again := r.serve(t, orders)
		equal(t, "the keeper and etcd", []int{again.PID, again.EtcdPID}, []int{first.PID, first.EtcdPID})
	}
	equal(t, "manifests", r.Manifests(), r.manifests)
	equal(t, "keepers", r.Keepers(), 1)
	equal(t, "etcd listens", r.EtcdListens(r.node.Address), true)

	for range 2 {
		harness.Check(t, r.Stop(t.Context()))
		equal(t, "the data is in use after Stop", datadir.OS.InUse(r.node.DataDir), false)
		equal(t, "a keeper runs after Stop", store.OS.Locked(r.dir.KeeperLock()), false)
	}
	awaitEnd(t, first)
	equal(t, "manifests after Stop", r.Manifests(), platform.NoManifests)
	equal(t, "keepers after Stop", r.Keepers(), 0)

	second := r.serve(t, orders)
	harness.Check(t, r.open().StopAll(t.Context()))
	awaitEnd(t, second)
	harness.Check(t, r.PortsFree(r.node.Address))
}

func frozenKeeperIsEnded(r *rig) {
	t := r.t
	status := r.serve(t, r.found(t))
	equal(t, "the first look", r.LookAtKeeper(), 0)
	harness.Check(t, syscall.Kill(status.PID, syscall.SIGSTOP))
	harness.Eventually(t, "the looks add up", func() error {
		if still := r.LookAtKeeper(); still < 3 {
			return fmt.Errorf("still for %d looks", still)
		}
		return nil
	})
	harness.Check(t, r.KillKeeper())
	awaitEnd(t, status)
	equal(t, "the look after its end", r.LookAtKeeper(), 0)
}

func freshNodeHasNoHandover(r *rig) {
	t := r.t
	handover, _ := r.attend(t)
	n := &cluster.Node{ID: r.node.ID}
	equal(t, "attempt", handover.Attempt(), cluster.Handover{})
	equal(t, "another tool has a hand in it", handover.Report(t.Context(), new(cluster.Revision)).Foreign, false)
	equal(t, "pending", handover.Pending(n), false)
	equal(t, "a release was lost", handover.LostRelease(t.Context(), n), false)
	// Until its step comes, a member that is not yet taken over gets no keeper.
	for _, n.Unmanaged = range []bool{false, true} {
		keep, err := handover.Tend(t.Context(), n, cluster.Orders{})
		harness.Check(t, err)
		equal(t, "a keeper is to run", keep, !n.Unmanaged)
	}
}

func releaseOutlivesAgent(r *rig) {
	t := r.t
	handover, _ := r.attend(t)
	for _, step := range []int64{5, 5, 4} {
		harness.Check(t, handover.BeginRelease(step, new(cluster.MemberList), ""))
	}
	handover, _ = r.attend(t)
	equal(t, "the next agent's attempt", handover.Attempt(), cluster.Handover{Step: 5})
	equal(t, "pending", handover.Pending(&cluster.Node{Run: 4}), true)
	equal(t, "pending once recorded", handover.Pending(&cluster.Node{Run: 5}), false)

	harness.Check(t, handover.Forget())
	handover, _ = r.attend(t)
	equal(t, "the attempt once forgotten", handover.Attempt(), cluster.Handover{})
}

func careFindsNothing(r *rig) {
	t := r.t
	_, care := r.attend(t)
	rec := new(cluster.Record)
	harness.Check(t, care.Follow(rec))
	sight, err := care.Look(rec, &cluster.Node{ID: r.node.ID, Member: 1})
	harness.Check(t, err)
	if sight.Hurry || sight.Site != nil && sight.Site.DataDir != r.node.DataDir {
		t.Errorf("it sees %+v", sight)
	}
	equal(t, "API server", care.APIServer(new(cluster.Record)), nil)
	status := cluster.KeeperStatus{State: cluster.KeeperRunning, Run: 3}
	equal(t, "the status as judged", care.Judge(status), status)
}

func lostSiteIsWorkedOut(r *rig) {
	t := r.t
	adopted := cluster.Orders{Address: r.node.Address, DataDir: r.box.Path("theirs")}
	adopted.Listen.AdvertiseClient = []string{"https://etcd.example:443"}
	harness.Check(t, store.Save(store.OS, r.dir.Orders(), adopted))
	dataDir := func(move func(string) error) string {
		site, err := r.open().OpenSite(t.Context(), r.node, move)
		harness.Check(t, err)
		equal(t, "client URLs", site.Listen.AdvertiseClient, adopted.Listen.AdvertiseClient)
		return site.DataDir
	}
	equal(t, "an adopted member's data", dataDir(nil), adopted.DataDir)
	_, err := r.OpenSite(t.Context(), r.node, func(from string) error { return errors.New("it is still in " + from) })
	wantError(t, err, "it is still in "+adopted.DataDir)
	equal(t, "its data after a refused move", dataDir(nil), adopted.DataDir)
	equal(t, "its data in a move", dataDir(func(string) error { return nil }), r.node.DataDir)
	equal(t, "its data after a move", dataDir(nil), r.node.DataDir)
}
