//go:build cluster

package lab

import (
	"flag"
	"slices"
	"testing"
)

var all = flag.Bool("all", false, "also run the stages that are too slow for every change")

// slow lists the stages that only -all runs. Each leaves the cluster fit for the next.
var slow = []string{
	"SingleNode", "SilentAgents", "ShadowManifest", "PodNeverStarts", "KubeadmGoesOn", "Rejoin", "SkipEtcdPhases", "MoveNode", "AllVoters", "Chart",
	"VoterFailsDuringImageChange", "FrozenKeeper", "RollbackWithoutQuorum", "NewerFields", "Downgrade", "AnotherCluster", "NoExec",
}

// TestKubeadm follows one cluster through its life. Each stage starts from what
// the one before it left, so the first to fail ends the test.
func TestKubeadm(t *testing.T) {
	size := 3
	if *all {
		size = 1 // SingleNode joins the others.
	}
	l := start(t, size)
	for _, stage := range []struct {
		name string
		run  func(lab)
	}{
		{"SingleNode", singleNode},
		{"Observe", observe},
		{"Adopt", adopt},
		{"ChangeFlag", changeFlag},
		{"BadChanges", badChanges},
		{"Published", published},
		{"SilentAgents", silentAgents},
		{"ShadowManifest", shadowManifest},
		{"KubeletRestart", kubeletRestart},
		{"PodNeverStarts", podNeverStarts},
		{"VoterFailsDuringImageChange", voterFailsDuringImageChange},
		{"FrozenKeeper", frozenKeeper},
		{"RollbackWithoutQuorum", rollbackWithoutQuorum},
		{"S3Secret", s3Secret},
		{"Guard", guard},
		{"RotateCA", rotateCA},
		{"KubeadmGoesOn", kubeadmGoesOn},
		{"FourthNode", fourthNode},
		{"ReplaceNode", replaceNode},
		{"Rejoin", rejoin},
		{"SkipEtcdPhases", skipEtcdPhases},
		{"MoveNode", moveNode},
		{"WithoutAPIServers", withoutAPIServers},
		{"PowerCut", powerCut},
		{"RestoreToTime", restoreToTime},
		{"Recover", recoverQuorum},
		{"AllVoters", allVoters},
		{"ChangeImage", changeImage},
		{"Uninstall", uninstall},
		{"Release", release},
		{"Chart", chart},
		{"AdoptWithRelease", adoptWithRelease},
		{"UpgradeFirstNode", upgradeFirstNode},
		{"OldCoordinator", oldCoordinator},
		{"NewCoordinator", newCoordinator},
		{"UpgradeRest", upgradeRest},
		{"NewerFields", newerFields},
		{"Downgrade", downgrade},
		{"AnotherCluster", anotherCluster},
		{"NoExec", noExec},
	} {
		if slices.Contains(slow, stage.name) && !*all {
			continue
		}
		if !t.Run(stage.name, func(t *testing.T) { stage.run(lab{t, l.dir}) }) {
			l.diagnose()
			return
		}
	}
}
