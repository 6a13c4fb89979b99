//go:build cluster

package fault

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/etcd/datadir"
	"quorate.dev/quorate/test/support/harness"
)

// gauge is something that must not grow from round to round.
type gauge struct {
	name    string
	measure func() int64
	// slack is by how much it may differ, as roles change and logs fill up to their limits.
	slack int64
	// limit, if set, is a bound that the product promises, up to which it may grow.
	limit  int64
	values []int64
}

func (s *site) gauges() []*gauge {
	elder, scrape := s.elder(), s.scraper()
	worst := func(measure func(*machine) int64) func() int64 {
		return func() (most int64) {
			for _, m := range s.machines {
				most = max(most, measure(m))
			}
			return most
		}
	}
	logs := func(m *machine) int64 { return kibibytes(m.Dir.Path("log")) + kibibytes(m.Dir.Events()) }
	return []*gauge{
		{name: "goroutines of the elder's agent", slack: 25, measure: func() int64 { return scrape("quorate_go_goroutines") }},
		{name: "descriptors of the elder's agent", slack: 10, measure: func() int64 { return descriptors(elder.PID(harness.Agent)) }},
		{name: "descriptors of a keeper", slack: 10, measure: worst(func(m *machine) int64 { return descriptors(m.PID(harness.Keeper)) })},
		{name: "KiB of state on a node", slack: 256, measure: worst(func(m *machine) int64 {
			return kibibytes(string(m.Dir), m.Dir.Path("log"), m.Dir.Events())
		})},
		{name: "KiB of logs on a node", limit: 52 << 10, measure: worst(logs)},
	}
}

// checkArchives fails if a node keeps more archives than it should. A member that has just been
// removed may still be archiving, which deletes the oldest only once the new one is on disk.
func (s *site) checkArchives() {
	s.t.Helper()
	readable := func(archive string) bool { return datadir.OS.Inspect(archive).Kind == cluster.LogData }
	for _, m := range s.machines {
		harness.Eventually(s.t, m.Name+" keeps at most 3 archives", func() error {
			archives, err := datadir.OS.Archives(m.DataDir)
			// The epoch's newest readable log is kept beside any number of damaged ones.
			if len(archives) > 3 && readable(archives[0]) && !slices.ContainsFunc(archives[1:], readable) {
				archives = archives[1:]
			}
			if len(archives) > 3 {
				return fmt.Errorf("it has %v", archives)
			}
			return err
		})
	}
}

// check compares the peak of the last third of the rounds with that of the first.
func (g *gauge) check() (summary string, ok bool) {
	third := max(1, len(g.values)/3)
	early, late := slices.Max(g.values[:third]), slices.Max(g.values[len(g.values)-third:])
	summary = fmt.Sprintf("%s: at most %d early, and %d late", g.name, early, late)
	if g.limit != 0 {
		return fmt.Sprintf("%s; the limit is %d", summary, g.limit), slices.Max(g.values) <= g.limit
	}
	return summary, late <= early+g.slack
}

// scraper returns a function that reads one of the elder's metrics.
func (s *site) scraper() func(name string) int64 {
	out := s.Path("scraper")
	s.elder().Must("certs", "issue", "scraper", "--metrics", "--out", out)
	config, err := harness.LoadTLS(out+"/ca.crt", out+"/scraper.crt", out+"/scraper.key")
	harness.Check(s.t, err)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}, Timeout: harness.Patience}
	return func(name string) int64 {
		reply, err := client.Get("https://" + s.elder().Address.Metrics() + "/metrics")
		harness.Check(s.t, err)
		defer reply.Body.Close()
		text, err := io.ReadAll(reply.Body)
		harness.Check(s.t, err)
		match := regexp.MustCompile(`(?m)^` + name + ` (\d+)$`).FindSubmatch(text)
		if match == nil {
			s.t.Fatalf("the metrics lack %s", name)
		}
		value, err := strconv.ParseInt(string(match[1]), 10, 64)
		harness.Check(s.t, err)
		return value
	}
}

func descriptors(pid int) int64 {
	open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid)) // A spare may run no keeper.
	return int64(len(open))
}

// kibibytes sums the files whose paths begin with root, and with none of the others.
func kibibytes(root string, except ...string) int64 {
	var size int64
	_ = filepath.Walk(filepath.Dir(root), func(path string, info fs.FileInfo, err error) error {
		within := func(prefix string) bool { return strings.HasPrefix(path, prefix) }
		// A file may go while it is walked.
		if err == nil && info.Mode().IsRegular() && within(root) && !slices.ContainsFunc(except, within) {
			size += info.Size()
		}
		return nil
	})
	return size >> 10
}
