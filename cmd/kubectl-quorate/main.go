// Command kubectl-quorate is `kubectl quorate`. Under the name
// kubectl_complete-quorate it completes that command for kubectl.
package main

import (
	"os"
	"path/filepath"
	"strings"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // Older kubeconfigs name it.

	"quorate.dev/quorate/internal/kube/plugin"
)

func main() {
	args := os.Args[1:]
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") {
		args = append([]string{"__complete"}, args...)
	}
	os.Exit(plugin.Main(args))
}
