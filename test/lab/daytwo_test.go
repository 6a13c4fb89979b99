//go:build cluster

package lab

import "testing"

// TestLabDayTwo drives a cluster through the Kubernetes API alone, as a GitOps tool does.
func TestLabDayTwo(t *testing.T) {
	l := start(t, 3)
	for _, stage := range []struct {
		name string
		run  func(lab)
	}{
		{"Sync", syncsChangeNothing},
		{"BadSpec", badSpecHolds},
		{"Override", overrideIsNotFought},
		{"Operations", operationsRun},
		{"UnmountableDestination", unmountableDestination},
		{"ClusterOperator", clusterOperator},
		{"AtRest", atRest},
		{"RestoredOperations", restoredOperationsDoNotRun},
		{"OlderFile", olderFileHolds},
		{"CleanExit", cleanExit},
	} {
		if !t.Run(stage.name, func(t *testing.T) { stage.run(lab{t, l.dir}) }) {
			l.diagnose()
			return
		}
	}
}
