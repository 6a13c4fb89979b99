//go:build cluster

package lab

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/test/support/harness"
	"quorate.dev/quorate/test/support/stock"
)

const openShiftAPI = "github.com/openshift/api@v0.0.0-20260318185450-1f2fa3f09f4e"

// clusterOperator uses OpenShift's own CRD, and its own client.
func clusterOperator(l lab) {
	oc, err := filepath.Abs("../../bin/test/oc/bin/oc")
	harness.Check(l, err)
	var module struct{ Dir string }
	harness.Check(l, json.Unmarshal([]byte(l.must(l.run("", "go", "-C", l.TempDir(), "mod", "download", "-json", openShiftAPI))), &module))
	shows := func(want string) {
		l.Helper()
		l.await("oc shows "+want, func() error {
			out, err := l.on(hub, oc, "get", "clusteroperator", "etcd", "--no-headers")
			if err == nil && !strings.Contains(strings.Join(strings.Fields(out), " "), want) {
				return fmt.Errorf("it shows %s", out)
			}
			return err
		})
	}
	warns := func(want bool) {
		l.Helper()
		l.awaitResource("the warning follows the CRD", func(etcd *v1alpha1.Etcd) error {
			if slices.ContainsFunc(etcd.Status.Warnings, func(w v1alpha1.Problem) bool { return w.Reason == "NoClusterOperator" }) != want {
				return fmt.Errorf("the warnings are %v", etcd.Status.Warnings)
			}
			return nil
		})
	}

	l.whileWriting(l.nodes(), func() {
		l.patch(`{"kubernetes":{"clusterOperator":true}}`)
		warns(true)
		l.must(l.kubectl("apply", "-f", filepath.Join(module.Dir, "config/v1/zz_generated.crd-manifests/0000_00_cluster-version-operator_01_clusteroperators.crd.yaml")))
		warns(false)
		version := l.ready().Status.Members[0].AgentVersion
		shows("etcd " + version + " True False False")
		l.same("etcd's version", string(stock.V36), l.must(l.on(hub, oc, "get", "clusteroperator", "etcd", "-o", `jsonpath={.status.versions[?(@.name=="etcd")].version}`)))
		l.contains(l.must(l.on(hub, oc, "get", "clusteroperator", "etcd", "-o", "jsonpath={.status.relatedObjects[*].resource}")), "etcds etcdoperations namespaces pods")

		l.patch(`{"etcd":{"extraArgs":{"no-such-flag":"1"}}}`)
		shows("True False True")
		l.patch(`{"etcd":{"extraArgs":{"no-such-flag":null}},"kubernetes":{"clusterOperator":false}}`)
		l.must(l.kubectl("wait", "clusteroperator/etcd", "--for=delete"))
		l.patch(`{"kubernetes":{"clusterOperator":true}}`)
		shows("True False False")
	})
}
