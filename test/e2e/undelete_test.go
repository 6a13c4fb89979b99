package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/internal/kube/undo"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/test/support/harness"
)

// keys writes and reads through a node.
type keys struct {
	*harness.Node
	t *testing.T
}

func (k keys) do(ops ...clientv3.Op) int64 {
	k.t.Helper()
	reply, err := k.Client().Txn(k.t.Context()).Then(ops...).Commit()
	harness.Check(k.t, err)
	return reply.Header.Revision
}

func (k keys) drop(prefix string) int64 {
	return k.do(clientv3.OpDelete(prefix, clientv3.WithPrefix()))
}

func (k keys) compact() {
	k.t.Helper()
	revision := k.do(clientv3.OpPut("mark", ""))
	if b := k.Status().Backup; b != nil && b.Continuous != nil {
		awaitStored(k.Node, revision)
	}
	_, err := k.Client().Compact(k.t.Context(), revision, clientv3.WithCompactPhysical())
	harness.Check(k.t, err)
}

func (k keys) are(prefix, want string) {
	k.t.Helper()
	reply, err := k.Client().Get(k.t.Context(), prefix, clientv3.WithPrefix())
	harness.Check(k.t, err)
	var pairs []string
	for _, kv := range reply.Kvs {
		pairs = append(pairs, fmt.Sprintf("%s=%s", strings.TrimPrefix(string(kv.Key), prefix), kv.Value))
	}
	if got := strings.Join(pairs, " "); got != want {
		k.t.Errorf("%s has %q, not %q", prefix, got, want)
	}
}

func TestUndeleteOfPlainKeys(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 1, "")
	k := keys{c.Any(), t}
	lease, err := k.Client().Grant(t.Context(), 600)
	harness.Check(t, err)
	k.do(clientv3.OpPut("/app/a", "old"), clientv3.OpPut("/app/b", "b"), clientv3.OpPut("/app/lock", "held", clientv3.WithLease(lease.ID)))
	first := k.do(clientv3.OpPut("/app/a", "a"), clientv3.OpPut("/apple", "\x1b[2Jx"))
	k.drop("/app/")
	_, err = k.Client().Revoke(t.Context(), lease.ID)
	harness.Check(t, err)
	k.do(clientv3.OpPut("/app/b", "newer"))

	mentions(t, k.Must("changes", "--prefix=/app/"), "created  /app/a", "changed  /app/a", "deleted  /app/a")
	if diff := k.Must("changes", "--key=/apple", "--diff"); !strings.Contains(diff, `+\x1b[2Jx`) {
		t.Errorf("the value is not escaped in %q", diff)
	}
	mentions(t, k.Must("show", "--key=/app/a"), "a")
	mentions(t, k.Must("undelete", "--prefix=/app/", "--dry-run"), "Returns (1)", "/app/b: it exists", "/app/lock: its lease has ended")
	k.Run("undelete", "--prefix=/app/").Fails(2, "--yes")
	k.are("/app/", "b=newer")
	for range 2 {
		k.Must("undelete", "--prefix=/app/", "--yes")
		k.are("/app/", "a=a b=newer")
	}
	k.Must("undelete", "--prefix=/app/", fmt.Sprint("--at-revision=", first), "--overwrite", "--without-lease", "--yes")
	k.are("/app/", "a=a b=b lock=held")
	mentions(t, k.Must("events"), `undelete of the prefix "/app/"`, "put back 2 keys")
	usage := harness.JSON[struct{ Stored undo.Tally }](k.Node, "usage").Stored
	if !slices.Contains(usage.Prefixes, undo.Share{Name: "/app/", Count: 3, Bytes: 27}) {
		t.Errorf("usage has %+v", usage)
	}

	before := k.do()
	k.Run("undelete", "--prefix=/ap/", "--yes").Fails(1, "no deletion", "/app/")
	k.Run("undelete", "--key=/quorate/record", "--overwrite", "--yes").Fails(1, "quorate's own")
	k.Run("undelete", "--prefix=/registry/ranges/", "--yes").Fails(1, "never put back")
	k.Run("undelete", "deploymnt/web", "--yes").Fails(1, "deployments")
	k.Run("undelete", "/app/a", "--yes").Fails(2, "--key")
	k.Run("undelete", "--prefix=", "--yes").Fails(2, "empty")
	k.Run("undelete", "--prefix=/app/", "--at-time=2d ago", "--yes").Fails(1, "etcd holds revisions", "no backup")
	if k.do() != before {
		t.Error("a refused command wrote something")
	}
	k.compact()
	mentions(t, k.Must("changes", "--prefix=/app/"), "gap:", "compacted")
}

func TestUndeleteFromBackups(t *testing.T) {
	t.Parallel()
	identity, err := age.GenerateX25519Identity()
	harness.Check(t, err)
	c := harness.Start(t, 1, "")
	k, backups, opens := keys{c.Any(), t}, c.Path("backups"), "--identity="+c.File("identity", identity.String())
	k.do(clientv3.OpPut("/old/a", "a"), clientv3.OpPut("/app/a", "a"))
	k.compact()
	k.Must("etcdctl", "snapshot", "save", c.Path("other.db"))
	k.Must("apply", "-f", c.Spec(fmt.Sprintf("backup: {destination: %q, recipients: [%s]}", backups, identity.Recipient())))
	k.Must("backup", "create")
	k.drop("/old/")
	k.compact()
	k.Run("undelete", "--prefix=/old/", "--yes").Fails(1, "--identity")
	mentions(t, k.Must("undelete", "--prefix=/old/", opens, "--dry-run"), "as in the backup of revision", "Gap:")
	mentions(t, k.Must("show", "--prefix=/old/", opens), "/old/a\na")
	k.do(clientv3.OpPut("/old/b", "b"))
	k.drop("/old/")
	mentions(t, k.Must("undelete", "--prefix=/old/", opens, "--dry-run"), "/old/a: from a snapshot", "/old/b")
	k.Must("undelete", "--prefix=/old/", "--from", c.Path("other.db"), "--yes")
	k.are("/old/", "a=a")

	k.Must("apply", "--merge", "-f", c.Spec("backup: {continuous: true}"))
	awaitStored(k.Node, k.do(clientv3.OpPut("/app/b", "b")))
	awaitStored(k.Node, k.do(clientv3.OpPut("/app/c", "c")))
	then := time.Now()
	// The deletion is compacted before the backup has stored it.
	k.drop("/app/")
	_, err = k.Client().Compact(t.Context(), k.do(clientv3.OpPut("mark", "")))
	harness.Check(t, err)
	if r := k.Run("undelete", "--prefix=/app/", opens, "--since", then.Format(time.RFC3339Nano), "--yes"); r.OK() == "" || strings.Contains(r.Stderr, "reading the snapshot") {
		t.Errorf("the segments alone should do: %v", r)
	}
	k.are("/app/", "a=a b=b c=c")

	k.PowerOff()
	mentions(t, k.Must("show", "--prefix=/app/", "--from", backups, opens, "--at-time", then.Format(time.RFC3339Nano)), "/app/a\na\n/app/b\nb\n/app/c\nc")
	mentions(t, k.Must("changes", "--prefix=/app/", "--from", backups, opens), "deleted  /app/c")
	mentions(t, k.Must("usage", "--from", c.Path("other.db")), "/old/")
	k.Run("show", "--key=/app/a", "--from", backups).Fails(1, "--identity")
	k.Run("show", "--key=/app/a", "--from", backups, opens, "--at-time=1d ago").Fails(1, "the backups hold")
}

func TestUndeleteResumesAndOverwritesNothing(t *testing.T) {
	t.Parallel()
	const count = 4000
	// A short limit makes many transactions, and has each halved first.
	c := harness.Start(t, 1, `etcd: {extraArgs: {max-txn-ops: "10"}}`)
	k := keys{c.Any(), t}
	name := func(i int) string { return fmt.Sprintf("/many/%04d", i) }
	for i := 0; i < count; i += 10 {
		var puts []clientv3.Op
		for j := range 10 {
			puts = append(puts, clientv3.OpPut(name(i+j), "old"))
		}
		k.do(puts...)
	}
	first := k.Client().Watch(t.Context(), name(0), clientv3.WithRev(k.drop("/many/")+1))
	command := k.Go("undelete", "--prefix=/many/", "--yes")
	<-first
	k.Kill(harness.Agent)
	k.do(clientv3.OpPut(name(count-1), "someone's"))
	if done, err := k.Client().Get(t.Context(), name(count-2)); err != nil || done.Count != 0 {
		t.Fatalf("it had ended before the kill: %v", err)
	}
	k.Start()
	command.Wait()
	harness.Eventually(t, "the operation has ended", func() error {
		if op := harness.JSON[[]rpc.Operation](k.Node, "operations")[0]; op.Result != rpc.Succeeded || op.Undeleted.Written != count-1 || op.Undeleted.Taken.Count != 1 {
			return fmt.Errorf("%+v", op)
		}
		return nil
	})
	k.are(name(count-1), "=someone's")
	all, err := k.Client().Get(t.Context(), "/many/", clientv3.WithPrefix())
	harness.Check(t, err)
	for i, kv := range all.Kvs {
		if string(kv.Key) != name(i) || kv.Version != 1 {
			t.Fatalf("key %d is %v", i, kv)
		}
	}
	if left, _ := os.ReadDir(filepath.Join(string(k.Dir), "undelete")); len(left) > 0 {
		t.Errorf("the plan is kept: %v", left)
	}
}

// An agent that dies between a transaction and its note of it sends that transaction again.
func TestUndeleteOverwritesOnlyWhatThePreviewSaw(t *testing.T) {
	t.Parallel()
	const count = 2000
	c := harness.Start(t, 1, `etcd: {extraArgs: {max-txn-ops: "10"}}`)
	k := keys{c.Any(), t}
	name := func(i int) string { return fmt.Sprintf("/many/%04d", i) }
	fill := func(value string) (revision int64) {
		for i := 0; i < count; i += 10 {
			var puts []clientv3.Op
			for j := range 10 {
				puts = append(puts, clientv3.OpPut(name(i+j), value))
			}
			revision = k.do(puts...)
		}
		return revision
	}
	good := fill("good")
	first := k.Client().Watch(t.Context(), name(0), clientv3.WithRev(fill("bad")+1))
	command := k.Go("undelete", "--prefix=/many/", fmt.Sprint("--at-revision=", good), "--overwrite", "--yes")
	<-first
	k.Kill(harness.Agent)
	k.are(name(count-1), "=bad")
	notes, _ := filepath.Glob(filepath.Join(string(k.Dir), "undelete", "*", "progress"))
	if len(notes) != 1 {
		t.Fatalf("the notes of progress are %v", notes)
	}
	harness.Check(t, os.Truncate(notes[0], 0))
	k.do(clientv3.OpPut(name(0), "newer"), clientv3.OpPut(name(count-2), "newer"), clientv3.OpDelete(name(count-1)))
	k.Start()
	command.Wait()
	harness.Eventually(t, "the operation has ended", func() error {
		if op := harness.JSON[[]rpc.Operation](k.Node, "operations")[0]; op.Result != rpc.Succeeded || op.Undeleted.Written != count-3 || op.Undeleted.Taken.Count != 3 || op.Undeleted.Gone.Count != 0 {
			return fmt.Errorf("%+v", op)
		}
		return nil
	})
	all, err := k.Client().Get(t.Context(), "/many/", clientv3.WithPrefix())
	harness.Check(t, err)
	if len(all.Kvs) != count-1 {
		t.Errorf("there are %d keys, though one was deleted after the preview", len(all.Kvs))
	}
	for i, kv := range all.Kvs {
		want := "good"
		if i == 0 || i == count-2 {
			want = "newer"
		}
		if string(kv.Value) != want || i > 0 && kv.Version != 3 {
			t.Fatalf("key %d is %v", i, kv)
		}
	}
}
