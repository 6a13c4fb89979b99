//go:build cluster

package fault

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"quorate.dev/quorate/test/harness"
)

const isolated = "FAULT_TEST_ISOLATED"

// TestMain runs the tests again in network and mount namespaces of their own.
// No packet or mount reaches the host, and all vanish with the last process.
func TestMain(m *testing.M) {
	if os.Getenv(isolated) != "" {
		harness.Main(m)
	}
	runtime.LockOSThread() // Pdeathsig follows the thread.
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), isolated+"=1")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "the fault tests, which need root, failed:", err)
		os.Exit(1)
	}
}
