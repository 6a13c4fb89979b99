package plugin

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"quorate.dev/quorate/internal/cli"
	"quorate.dev/quorate/internal/remote"
)

func run(t *testing.T, server string, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	a := &app{out: &out, err: &errs}
	code = a.run(t.Context(), append([]string{"--kubeconfig", os.DevNull, "-s", server}, args...))
	return code, out.String(), errs.String()
}

// A verb or a flag that the CLI gains must be let through, or sent to a node, on purpose.
func TestEveryVerbAndFlagOfTheCLIHasItsPlace(t *testing.T) {
	notForKubernetes := []string{"up", "agent", "init", "token", "join", "adopt", "discover-etcd-initial-cluster", "completion", "version"}
	ours := new(app).root()
	var check func(*cobra.Command)
	check = func(theirs *cobra.Command) {
		path := strings.Fields(theirs.CommandPath())[1:]
		if theirs.Hidden || slices.Contains(notForKubernetes, strings.Join(path, " ")) {
			return
		}
		cmd, rest, err := ours.Find(path)
		if err != nil || len(rest) > 0 {
			t.Errorf("the plugin lacks %s", theirs.CommandPath())
			return
		}
		for _, sub := range theirs.Commands() {
			check(sub)
		}
		if cmd.DisableFlagParsing || cmd.HasSubCommands() {
			return
		}
		theirs.LocalFlags().VisitAll(func(want *pflag.Flag) {
			if got := cmd.LocalFlags().Lookup(want.Name); got == nil || got.Shorthand != want.Shorthand || got.NoOptDefVal != want.NoOptDefVal {
				t.Errorf("%s takes --%s, and the plugin does not take it alike", theirs.CommandPath(), want.Name)
			}
		})
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if theirs.Flag(f.Name) == nil {
				t.Errorf("%s has no --%s", theirs.CommandPath(), f.Name)
			}
		})
	}
	check(cli.Root())
}

func TestWhatNeedsANodeIsPrintedWithTheAPIServerDown(t *testing.T) {
	down := httptest.NewServer(nil)
	down.Close()
	for _, c := range []struct {
		args          []string
		command, node string
	}{
		{[]string{"restore", "/it's here", "--token", "hush", "--to-time", "10m ago", "-y"}, `restore '/it'\''s here' --to-time '10m ago' -y`, anyNode},
		{[]string{"reset", "--node=cp2", "--as=root"}, "reset", "cp2"},
		{[]string{"reset"}, "reset", "the node in question"},
		{[]string{"etcdctl", "endpoint", "status", "--cluster"}, "etcdctl endpoint status --cluster", anyNode},
		{[]string{"backup", "create", "--token=hush", "--to", "/a b", "--s3-path-style", "-ojson"}, "backup create --output=json --s3-path-style '--to=/a b'", anyNode},
		{[]string{"backup", "verify", "b1", "--identity", "key"}, "backup verify --identity=key DESTINATION/snapshots/b1", anyNode},
		{[]string{"doctor", "--peer", "a", "--peer", "b"}, "doctor --peer=a --peer=b", anyNode},
		{[]string{"rollback", "3", "--dry-run"}, "rollback --dry-run 3", anyNode},
		{[]string{"logs", "cp3"}, "logs", "cp3"},
	} {
		code, stdout, stderr := run(t, down.URL, c.args...)
		if code != 1 || stdout != nodeCLI+" "+c.command+"\n" || !strings.Contains(stderr, "as root on "+c.node+":") || strings.Contains(stderr, "hush") {
			t.Errorf("%q: exit %d\n%s%s", c.args, code, stderr, stdout)
		}
	}
}

func TestMisuseNeedsNoCluster(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("asked for %s", r.URL) }))
	defer api.Close()
	for line, want := range map[string]string{
		"restrat":                 "did you mean restart",
		"backup":                  "needs a further word",
		"restart n1 n2":           `unexpected argument "n2"`,
		"maintenance begin":       "needs NAME",
		"status --dir /etc":       "unknown flag: --dir",
		"backup export":           "--out",
		"backup download --out -": "standard output",
	} {
		if code, _, stderr := run(t, api.URL, strings.Fields(line)...); code != 2 || !strings.Contains(stderr, want) {
			t.Errorf("%s: exit %d\n%s", line, code, stderr)
		}
	}
}

func TestANodeCannotWriteOutsideTheChosenDirectory(t *testing.T) {
	home := t.TempDir()
	b, err := newInbox(remote.Verb{Delivery: remote.Directory}, filepath.Join(home, "out"), remote.Screen{})
	if err != nil {
		t.Fatal(err)
	}
	defer b.discard()
	for _, name := range []string{"../../escaped", filepath.Join(home, "escaped"), ""} {
		if b.begin(name, 0o600) == nil {
			t.Errorf("%q was taken", name)
		}
	}
	if b.add([]byte("stray")) == nil || new(inbox).begin("unasked", 0o600) == nil {
		t.Error("a file that nobody asked for was taken")
	}
}
