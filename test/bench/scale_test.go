//go:build bench

package bench

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"quorate.dev/quorate/test/support/harness"
)

// In these rows the baseline is quorate itself on less work, and the target is
// the ratio of the work.
func init() {
	register("nodes", manyNodes)
	register("database", largeDatabase)
}

func manyNodes(t *testing.T) {
	measure := func(count int) func(*testing.T) []float64 {
		return func(t *testing.T) []float64 {
			c := harness.New(t)
			nodes := c.Add(count)
			grown := seconds(func() {
				c.Init(nodes[0])
				c.Join(nodes[1:]...)
			})
			nodes[0].Must("wait")
			cost := idleCost(t, c)
			awaitOwnPrograms(t, nodes)
			return append([]float64{grown, seconds(func() { nodes[0].Must("restart") })}, cost...)
		}
	}
	compare(t, comparison{
		runs: 3,
		figures: []figure{
			{"7 voters and 3 spares against 3 voters: found and grow", "s", atMostTimes(3.3)},
			{"  rolling restart", "s", atMostTimes(2.6)},
			{"  an idle node", "% of a core", atMost(0.7)},
			{"  its anonymous memory", "MB", atMostTimes(10.0 / 3)},
		},
		quorate:  measure(10),
		baseline: measure(3),
	})
}

// awaitOwnPrograms waits out the last work of a founding: half a minute after it, each
// node copies the program that it had only linked.
func awaitOwnPrograms(t *testing.T, nodes []*harness.Node) {
	harness.Eventually(t, "each node has its own copy of etcd", func() error {
		for _, n := range nodes {
			pins, _ := filepath.Glob(filepath.Join(n.Dir.Pinned(), "*", "etcd"))
			var file unix.Stat_t
			if len(pins) != 1 || unix.Stat(pins[0], &file) != nil || file.Nlink != 1 {
				return fmt.Errorf("%s has %v, with %d links", n.Name, pins, file.Nlink)
			}
		}
		return nil
	})
}

func largeDatabase(t *testing.T) {
	measure := func(megabytes int) func(*testing.T) []float64 {
		return func(t *testing.T) []float64 {
			// Without frequent snapshots etcd would keep all of these large entries in memory.
			c := harness.Start(t, 1, `etcd: {quota: 8Gi, extraArgs: {snapshot-count: "1000", snapshot-catchup-entries: "500"}}`)
			load(t, c, megabytes)
			founder, nodes := c.Any(), c.Add(2)
			grown := seconds(func() { c.Join(nodes...) })
			restart := timeAndMemory(founder, "restart")
			return []float64{grown, restart[0], restart[1]}
		}
	}
	compare(t, comparison{
		runs: 3,
		figures: []figure{
			{"a 2 GB database against 200 MB: grow to three voters", "s", atMostTimes(10)},
			{"  rolling restart", "s", atMostTimes(10)},
			{"  the founder's agent's peak anonymous memory in it", "MB", atMostTimes(10)},
		},
		quorate:  measure(2000),
		baseline: measure(200),
	})
}

// load fills the cluster with values of 100 kB.
func load(t *testing.T, c *harness.Cluster, megabytes int) {
	client, value := c.Client(), strings.Repeat("v", 100_000)
	var group errgroup.Group
	group.SetLimit(8)
	for i := range megabytes * 10 {
		group.Go(func() error {
			_, err := client.Put(t.Context(), fmt.Sprintf("/bulk/%08d", i), value)
			return err
		})
	}
	harness.Check(t, group.Wait())
}
