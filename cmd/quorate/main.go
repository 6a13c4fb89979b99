// Command quorate runs an etcd cluster for its whole life.
package main

import (
	"os"
	"path/filepath"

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
		os.Exit(cli.Main(os.Args[1:]))
	}
}
