package rebuild

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/internal/platform/kubeadm"
)

// component is a control-plane pod's part of kubeadm's configuration.
type component struct {
	ExtraArgs    extraArgs `json:"extraArgs,omitzero"`
	ExtraVolumes []volume  `json:"extraVolumes,omitempty"`
}

type volume struct {
	Name      string               `json:"name"`
	HostPath  string               `json:"hostPath"`
	MountPath string               `json:"mountPath"`
	ReadOnly  bool                 `json:"readOnly,omitempty"`
	PathType  *corev1.HostPathType `json:"pathType,omitempty"`
}

// extraArgs is a list, but a map before kubeadm's v1beta4.
type extraArgs struct {
	list  []kubeadm.PodArg
	asMap bool
}

func (a *extraArgs) UnmarshalJSON(text []byte) error {
	var byName map[string]string
	if json.Unmarshal(text, &byName) != nil {
		return json.Unmarshal(text, &a.list)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		a.list = append(a.list, kubeadm.PodArg{Name: name, Value: byName[name]})
	}
	return nil
}

func (a extraArgs) MarshalJSON() ([]byte, error) {
	if !a.asMap {
		return json.Marshal(a.list)
	}
	byName := map[string]string{}
	for _, arg := range a.list {
		byName[arg.Name] = arg.Value
	}
	return json.Marshal(byName)
}

// derivedFlags are those that kubeadm works out for each node, or from other fields.
var derivedFlags = []string{
	"advertise-address", "bind-address", "secure-port", "service-cluster-ip-range", "etcd-servers", "etcd-cafile", "etcd-certfile", "etcd-keyfile",
	"tls-cert-file", "tls-private-key-file", "kubelet-client-certificate", "kubelet-client-key", "proxy-client-cert-file", "proxy-client-key-file",
}

// usualFlags returns the rest of what kubeadm gives an API server by itself.
func (c *configuration) usualFlags(certDir string) map[string]string {
	return map[string]string{
		"allow-privileged": "true", "authorization-mode": "Node,RBAC", "enable-admission-plugins": "NodeRestriction",
		"enable-bootstrap-token-auth": "true", "kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",
		"requestheader-allowed-names": "front-proxy-client", "requestheader-extra-headers-prefix": "X-Remote-Extra-",
		"requestheader-group-headers": "X-Remote-Group", "requestheader-username-headers": "X-Remote-User",
		"requestheader-client-ca-file": certDir + "/front-proxy-ca.crt", "client-ca-file": certDir + "/ca.crt",
		"service-account-key-file": certDir + "/sa.pub", "service-account-signing-key-file": certDir + "/sa.key",
		"service-account-issuer": "https://kubernetes.default.svc." + cmp.Or(c.Networking.DNSDomain, "cluster.local"),
	}
}

// carryHandEdits adds the flags and volumes that kubeadm does not know the API server
// had, and returns their names. Kubernetes' own manual has encryption at rest turned on so.
func (c *configuration) carryHandEdits(f *files) (names []string) {
	pod, server := f.pods[0], &c.APIServer
	args, configured, usual := kubeadm.Args(pod), server.ExtraArgs.list, c.usualFlags(f.CertDir)
	server.ExtraArgs.asMap = strings.HasSuffix(c.APIVersion, "/v1beta3")
	for _, arg := range args {
		named := func(other kubeadm.PodArg) bool { return other.Name == arg.Name }
		// A flag in the configuration replaces kubeadm's, so one that is repeated needs all its values.
		edited := slices.ContainsFunc(args, func(other kubeadm.PodArg) bool {
			value, isUsual := usual[arg.Name]
			return named(other) && (!isUsual || other.Value != value)
		})
		if edited && !slices.Contains(derivedFlags, arg.Name) && !slices.ContainsFunc(configured, named) {
			server.ExtraArgs.list, names = append(server.ExtraArgs.list, arg), append(names, "--"+arg.Name)
		}
	}
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.HostPath != nil })
		if i < 0 || mount.MountPath == f.CertDir || slices.Contains(systemDirs, mount.MountPath) ||
			slices.ContainsFunc(server.ExtraVolumes, func(v volume) bool { return v.Name == mount.Name || v.MountPath == mount.MountPath }) {
			continue
		}
		host, _ := kubeadm.HostPath(pod, mount.MountPath)
		carried := volume{Name: mount.Name, HostPath: host, MountPath: mount.MountPath, ReadOnly: mount.ReadOnly}
		if mount.SubPath == "" {
			carried.PathType = pod.Spec.Volumes[i].HostPath.Type
		}
		server.ExtraVolumes, names = append(server.ExtraVolumes, carried), append(names, "the volume "+mount.Name)
	}
	return slices.Compact(names)
}
