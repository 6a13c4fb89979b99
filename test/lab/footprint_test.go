//go:build cluster

package lab

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/test/support/harness"
)

// writeCounter matches the API server's counts of writes to the kinds that the operator may write, its lease aside.
var writeCounter = regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="(etcds|etcdoperations|clusteroperators|configmaps|secrets|services|poddisruptionbudgets|pods|tokenreviews)".*verb="(POST|PUT|PATCH|APPLY|DELETE)".*$`)

// atRest counts calls, so it also sees a write that changes nothing.
func atRest(l lab) {
	l.patch(`{"kubernetes":{"clientSecret":true}}`)
	l.ready()
	l.guardsReady()
	writes := func() (all []string) {
		for _, n := range l.nodes() {
			metrics, err := l.apiWithin(n, patience).RESTClient().Get().AbsPath("/metrics").DoRaw(l.Context())
			harness.Check(l, err)
			all = append(all, writeCounter.FindAllString(string(metrics), -1)...)
		}
		return all
	}
	// It is longer than the period of any of the operator's jobs.
	const quiet = 70 * time.Second
	last, since := writes(), time.Now()
	if len(last) == 0 {
		l.Fatal("the API servers count no write at all")
	}
	l.await("nothing is written for "+quiet.String(), func() error {
		now := writes()
		news := slices.DeleteFunc(slices.Clone(now), func(line string) bool { return slices.Contains(last, line) })
		if len(news) > 0 {
			l.Log(news)
			last, since = now, time.Now()
		}
		if time.Since(since) < quiet {
			return fmt.Errorf("the last write was %v ago", time.Since(since))
		}
		return nil
	})
}

// cleanExit follows the manual, and looks for what is left in Kubernetes and on the nodes.
func cleanExit(l lab) {
	l.must(l.kubectl("-n", manifests.Namespace, "create", "secret", "generic", "s3", "--from-literal=AWS_ACCESS_KEY_ID=id", "--from-literal=AWS_SECRET_ACCESS_KEY=left-behind"))
	l.patch(`{"backup":{"s3":{"secretName":"s3"}}}`)
	for _, n := range l.nodes() {
		l.await("the credentials reach "+string(n), func() error {
			_, err := os.Stat(l.path(n, manifests.StateDir+"/s3-credentials"))
			return err
		})
	}
	release(l)
	l.must(l.kubectl("-n", manifests.Namespace, "wait", "--for=delete", "secret/"+manifests.ClientSecret))
	l.must(l.run(l.must(l.quorate(n1, "manifests")), "./lab.sh", "exec", string(hub), "kubectl", "delete", "--ignore-not-found", "-f", "-"))

	l.await("no object names quorate", func() error {
		kinds := slices.DeleteFunc(strings.Fields(l.must(l.kubectl("api-resources", "--verbs=list", "-o", "name"))), func(kind string) bool {
			return strings.HasPrefix(kind, "events") // They expire by themselves.
		})
		all, err := l.kubectl("get", strings.Join(kinds, ","), "--all-namespaces", "--ignore-not-found", "-o", "yaml")
		for line := range strings.Lines(all) {
			// A Node lists the images that its runtime holds.
			if strings.Contains(line, "quorate") && !strings.Contains(line, "- localhost/lab/quorate") {
				return fmt.Errorf("one has %s", line)
			}
		}
		return err
	})
	for _, n := range l.nodes() {
		for dir, marks := range map[string][]string{"/etc/kubernetes/manifests": {"quorate"}, manifests.StateDir: {"PRIVATE KEY", "left-behind"}} {
			harness.Check(l, filepath.WalkDir(l.path(n, dir), func(path string, entry fs.DirEntry, err error) error {
				// Programs hold such words too, and a snapshot is the user's data.
				if err != nil || !entry.Type().IsRegular() || regexp.MustCompile(`/(bin|images|pinned|snapshots)/`).MatchString(path) {
					return err
				}
				data, err := os.ReadFile(path)
				if entry.Name() == "secrets.json" || slices.ContainsFunc(marks, func(mark string) bool { return strings.Contains(string(data), mark) }) {
					l.Errorf("%s is left", path)
				}
				return err
			}))
		}
	}
}
