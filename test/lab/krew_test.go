//go:build cluster

package lab

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"quorate.dev/quorate/test/support/gobuild"
	"quorate.dev/quorate/test/support/harness"
)

// TestLabKrew builds the plugin for every desktop, and has krew install each. It needs no cluster.
func TestLabKrew(t *testing.T) {
	l := lab{t, t.TempDir()}
	checkout, err := gobuild.Root()
	harness.Check(t, err)
	krew, err := gobuild.Program{Module: "tools/krew", Package: "sigs.k8s.io/krew/cmd/krew", Output: "krew"}.Build()
	harness.Check(t, err)
	for desktop, program := range map[string]string{"linux": "kubectl-quorate", "darwin": "kubectl-quorate", "windows": "kubectl-quorate.exe"} {
		l.must(l.run("", "make", "-C", checkout, "plugin", "DIST="+l.dir, "VERSION=1.2.3", "ARCHES="+runtime.GOARCH, "DESKTOPS="+desktop))
		root := filepath.Join(l.dir, desktop)
		l.must(l.run("", "env", "KREW_ROOT="+root, "KREW_OS="+desktop, "KREW_NO_UPGRADE_CHECK=1", krew, "install",
			"--manifest", filepath.Join(l.dir, "quorate.yaml"),
			"--archive", filepath.Join(l.dir, "kubectl-quorate-1.2.3-"+desktop+"-"+runtime.GOARCH+".tar.gz")))
		_, err := os.Stat(filepath.Join(root, "bin", program))
		harness.Check(t, err)
	}
	l.contains(l.must(l.run("", filepath.Join(l.dir, "linux", "bin", "kubectl-quorate"), "version")), "kubectl-quorate 1.2.3 ")
}
