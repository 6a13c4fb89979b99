package rebuild

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/kube/operator"
)

// replaceNodes deletes the lost control-plane Nodes, since kubeadm joins no node under
// the name of one that looks ready, and has the operator wait for their successors.
func (p *Plan) replaceNodes(d *data, config *configuration, address netip.Addr) {
	var lost []string
	for _, key := range slices.Sorted(maps.Keys(d.objects)) {
		name, isNode := strings.CutPrefix(key, nodesPrefix)
		if !isNode {
			continue
		}
		var node corev1.Node
		_ = d.objects[key].decode(&node) // Of one that cannot be read, the record tells.
		_, labelled := node.Labels[manifests.ControlPlaneLabel]
		if !labelled && (d.record == nil || !slices.ContainsFunc(d.record.Nodes, func(n cluster.Node) bool { return n.Name == name })) {
			continue
		}
		lost = append(lost, name)
		d.delete(d.objects[key].stored)
		for _, old := range node.Status.Addresses {
			if old.Type == corev1.NodeInternalIP && old.Address != address.String() && config.mentions(old.Address) {
				p.warnf("kubeadm's configuration names %s, the address of the lost node %s; if that is out of date, mend a copy of %s and name it with --config", old.Address, name, ConfigFile)
			}
		}
	}
	if len(lost) > 0 {
		p.stepf("delete the Nodes %s from the data; their machines must stay off, or be reset", strings.Join(lost, ", "))
	}

	resource := d.objects[etcdResource]
	if resource == nil {
		return
	}
	// With three, adoption stops no API server.
	awaited := max(1, min(len(lost), 3))
	if restored, err := operator.RestoredResource(resource.plain, awaited); err == nil {
		d.put(etcdResource, restored)
		p.stepf("have quorate adopt etcd again, once the control plane has %d of its nodes", awaited)
	} else {
		p.warnf("the Etcd resource cannot be read here, so once every node has joined, run `%s`", operator.AdoptAgain)
	}
}

var serverLine = regexp.MustCompile(`(?m)^(\s*server: ).*$`)

// repointProxy gives kube-proxy an endpoint that may have changed. kubeadm would do it
// only by writing the whole add-on anew.
func (p *Plan) repointProxy(d *data, config *configuration, r Request) error {
	if !config.moved {
		return nil
	}
	endpoint := p.files.withPort(cmp.Or(config.ControlPlaneEndpoint, r.Address.String()))
	p.warnf("the API is at https://%s from now on; a kubelet or client that knows another address must be given this one", endpoint)
	proxy, err := d.configMap(proxyConfig)
	if errors.Is(err, errEncrypted) {
		p.warnf("%v; give it the new address yourself", err)
		return nil
	}
	if err != nil || proxy == nil || proxy.Data["kubeconfig.conf"] == "" {
		return err
	}
	proxy.Data["kubeconfig.conf"] = serverLine.ReplaceAllString(proxy.Data["kubeconfig.conf"], "${1}https://"+endpoint)
	return d.putConfigMap(proxyConfig, proxy)
}
