package metrics

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"k8s.io/apimachinery/pkg/api/meta"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/test/support/mishap"
)

func scraped(t *testing.T, scene *mishap.Scene) (string, v1alpha1.Status) {
	t.Helper()
	status := plan.Status(scene.Record, scene.Observation)
	return scrapedWith(t, scene, status), status
}

func scrapedWith(t *testing.T, scene *mishap.Scene, status v1alpha1.Status) string {
	t.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(scrape{State: State{Record: scene.Record, Observation: *scene.Observation, Status: status}})
	families, err := registry.Gather()
	if err != nil {
		t.Fatalf("after %v: %v", scene.Mishaps, err)
	}
	var text strings.Builder
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(&text, family); err != nil {
			t.Fatal(err)
		}
	}
	return text.String()
}

func TestSeriesAgreeWithStatus(t *testing.T) {
	for seed := range uint64(500) {
		text, status := scraped(t, mishap.New(seed))
		want := map[string]float64{`problem{reason="TooFewVoters"}`: 0}
		for _, p := range status.Problems {
			want[fmt.Sprintf("problem{reason=%q}", p.Reason)] = 1
		}
		want[`condition{condition="Degraded"}`] = one(len(status.Problems) > 0)
		if available := meta.FindStatusCondition(status.Conditions, v1alpha1.Available); available.Reason == "QuorumHealthy" {
			var healthy, voters float64
			if _, err := fmt.Sscanf(available.Message, "%g of %g voters", &healthy, &voters); err != nil {
				t.Fatal(err)
			}
			want["voters_healthy"], want["voters"] = healthy, voters
		}
		for series, value := range want {
			if line := fmt.Sprintf("\nquorate_%s %g\n", series, value); !strings.Contains(text, line) {
				t.Fatalf("seed %d: the series lack %q:\n%s", seed, line, text)
			}
		}
	}
}

func TestAlarmOfAnEarlierEpochIsNotThisClusters(t *testing.T) {
	scene := mishap.New(0)
	for id, raised := range map[cluster.ID]int{scene.Record.Epoch.Cluster: 1, scene.Record.Epoch.Cluster + 1: 0} {
		etcd := &cluster.EtcdStatus{Cluster: id, Member: 1, Alarms: []cluster.Alarm{{Kind: cluster.Corrupt, Member: 1}}}
		scene.Observation.Nodes["n1"] = cluster.Sighting{Etcd: etcd}
		if text, _ := scraped(t, scene); !strings.Contains(text, fmt.Sprintf(`quorate_alarm{alarm="CORRUPT"} %d`, raised)) {
			t.Errorf("want %d for an alarm in cluster %s:\n%s", raised, id, text)
		}
	}
}

func TestABackupWithoutItsHostFilesIsFailing(t *testing.T) {
	for failing, leftOut := range [][]string{nil, {"/etc/kubernetes (permission denied)"}} {
		status := v1alpha1.Status{Backup: &v1alpha1.BackupStatus{Last: &v1alpha1.BackupResult{LeftOut: leftOut}}}
		if text := scrapedWith(t, mishap.New(0), status); !strings.Contains(text, fmt.Sprintf("\nquorate_backup_failing %d", failing)) {
			t.Errorf("want %d with %q left out:\n%s", failing, leftOut, text)
		}
	}
}
