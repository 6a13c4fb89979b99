// Package e2e_test tests quorate as its users meet it: the built binary, real
// agents, keepers and etcd, on loopback.
package e2e_test

import (
	"testing"

	"quorate.dev/quorate/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
