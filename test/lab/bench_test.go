//go:build cluster

package lab

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/test/support/harness"
	"quorate.dev/quorate/test/support/stock"
)

// BenchmarkKubeadm changes one flag on three nodes by editing their manifests,
// and then, in the same cluster, five times with quorate. Each row shows the time
// taken and the longest stall of any API server. A cluster is adopted once: use
// -benchtime 1x.
func BenchmarkKubeadm(b *testing.B) {
	top := start(b, 3)
	if _, err := top.kubectl("get", "etcd", "cluster"); err == nil {
		b.Fatal("this cluster has been adopted already")
	}
	var byHand time.Duration
	row := func(name string, do func(l lab)) {
		b.Run(name, func(b *testing.B) {
			l := lab{b, top.dir}
			began, took := measure(b, l, l.nodes(), do)
			if byHand == 0 {
				byHand = took
			} else if name == "FlagWithQuorate" || name == "RestartAfterAdoption" {
				b.ReportMetric(byHand.Seconds()/took.Seconds(), "times-faster")
				b.Log(timeline(l, began))
			}
		})
	}

	row("FlagByHand", editManifests)
	top.install(top.image())
	row("Adoption", adoptAndSettle)
	row("RestartAfterAdoption", func(l lab) { l.must(l.quorate(n1, "restart")) })
	top.guardsReady()
	b.Run("IdleOperator", func(b *testing.B) { idleOperator(b, lab{b, top.dir}) })
	for i := range 5 {
		ops := strconv.Itoa(512 + i)
		row("FlagWithQuorate", func(l lab) {
			l.patch(`{"etcd":{"extraArgs":{"max-txn-ops":"` + ops + `"}}}`)
			l.must(l.kubectl("wait", "etcd/cluster", "--for=condition=Progressing=False", "--timeout="+patience.String()))
			l.etcdRunsWith("--max-txn-ops=" + ops)
		})
		top.guardsReady()
	}
	for _, release := range []stock.Release{stock.V37, stock.V36} {
		row("ImageTo"+string(release), func(l lab) {
			l.patch(`{"etcd":{"image":"` + etcdImage(release) + `"},"kubernetes":{"allowDowngradeTo":"3.6"}}`)
			for _, m := range l.settled().Status.Members {
				l.same("the version on "+m.Name, string(release), m.Version)
			}
		})
	}
}

// BenchmarkGrowth adopts a single node, and then takes over the members of two that
// have joined it. It is paused while they join, so that their API servers run by then.
func BenchmarkGrowth(b *testing.B) {
	top := start(b, 1)
	top.install(top.image())
	b.Run("SingleNodeAdoption", func(b *testing.B) { measure(b, lab{b, top.dir}, []node{n1}, adoptAndSettle) })
	top.patch(`{"paused":true}`)
	top.join(n2)
	top.join(n3)
	b.Run("JoinerTakeover", func(b *testing.B) {
		measure(b, lab{b, top.dir}, []node{n2, n3}, func(l lab) {
			l.patch(`{"paused":false}`)
			l.settled()
		})
	})
}

func adoptAndSettle(l lab) {
	l.must(l.create("{}"))
	l.settled()
}

// measure reports the time that work takes, and what the clients of the nodes' API servers suffer meanwhile.
func measure(b *testing.B, l lab, nodes []node, work func(l lab)) (began time.Time, took time.Duration) {
	b.Helper()
	l.apiServersReady()
	stall, failed := l.runWriters(nodes, callTimeout, func() {
		began = time.Now()
		work(l)
		took = time.Since(began)
	})
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took.Seconds(), "s")
	b.ReportMetric(stall.Seconds(), "s-stalled")
	b.ReportMetric(float64(len(failed)), "failed-writes")
	for _, err := range failed[:min(len(failed), 3)] {
		b.Log(err)
	}
	return began, took
}

// idleOperator reports the most that any operator takes, over a minute at rest.
func idleOperator(b *testing.B, l lab) {
	b.Helper()
	const period = time.Minute
	usage := func(n node, p process) (seconds float64, _ procfs.ProcStatus) {
		fs, err := procfs.NewFS(l.proc(n) + "/root/proc")
		harness.Check(b, err)
		pid, err := strconv.Atoi(p.PID)
		harness.Check(b, err)
		proc, err := fs.Proc(pid)
		harness.Check(b, err)
		stat, err := proc.Stat()
		harness.Check(b, err)
		status, err := proc.NewStatus()
		harness.Check(b, err)
		return stat.CPUTime(), status
	}
	operators, before := l.running("quorate", "operator"), map[node]float64{}
	for n, p := range operators {
		before[n], _ = usage(n, p)
	}
	time.Sleep(period)
	var share, anonymous, resident float64
	for n, p := range operators {
		seconds, memory := usage(n, p)
		share = max(share, 100*(seconds-before[n])/period.Seconds())
		anonymous, resident = max(anonymous, float64(memory.RssAnon)/1e6), max(resident, float64(memory.VmRSS)/1e6)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(share, "%-of-a-core")
	b.ReportMetric(anonymous, "MB-anonymous")
	b.ReportMetric(resident, "MB-resident")
}

// timeline lists quorate's events since a time, each with its seconds from then.
func timeline(l lab, began time.Time) string {
	out, err := l.quorate(l.nodes()[0], "events", "-o", "json")
	harness.Check(l, err)
	var events []cluster.Event
	harness.Check(l, json.Unmarshal([]byte(out), &events))
	var parts []string
	for _, e := range events {
		if e.Time.After(began) {
			parts = append(parts, fmt.Sprintf("%.2f %s", e.Time.Sub(began).Seconds(), e.Kind))
		}
	}
	return strings.Join(parts, ", ")
}

// editManifests goes on to the next node as soon as the edited member is healthy.
func editManifests(l lab) {
	const flag = "--max-txn-ops=256"
	for _, n := range l.nodes() {
		l.write(n, "/root/etcd.yaml", strings.Replace(l.read(n, etcdManifest), "    - etcd\n", "    - etcd\n    - "+flag+"\n", 1))
		l.must(l.on(n, "mv", "/root/etcd.yaml", etcdManifest))
		l.await("etcd is back on "+string(n), func() error {
			if !slices.ContainsFunc(l.processes(n, "etcd"), func(p process) bool { return slices.Contains(p.Args, flag) }) {
				return fmt.Errorf("none runs with %s", flag)
			}
			_, err := l.on(n, "etcdctl", "--endpoints=https://127.0.0.1:2379", "endpoint", "health")
			return err
		})
	}
}
