// Command quorate runs an etcd cluster for its whole life.
package main

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"

	"go.etcd.io/etcd/server/v3/etcdmain"

	"quorate.dev/quorate/internal/cli"
)

func main() {
	switch name := filepath.Base(os.Args[0]); name {
	case "etcd":
		etcdmain.Main(os.Args)
	case "discover-etcd-initial-cluster":
		os.Exit(cli.Main(append([]string{name}, os.Args[1:]...)))
	default:
		crashBySignal()
		os.Exit(cli.Main(os.Args[1:]))
	}
}

// crashBySignal ends a panic or a fatal error with SIGABRT. Go would exit with 2,
// which here means a mistaken command line, and which systemd does not restart.
func crashBySignal() {
	if os.Getenv("GOTRACEBACK") == "crash" {
		return // Somebody wants the core.
	}
	// A core would hold the cluster's secret.
	var core syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_CORE, &core) == nil {
		core.Cur = 0
		_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &core) // Anyone may lower it.
	}
	debug.SetTraceback("crash")
}
