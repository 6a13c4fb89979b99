package kubeadm

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// EncryptionFlag names the API server's configuration for encryption at rest.
const EncryptionFlag = "encryption-provider-config"

// Components are the static pods that kubeadm writes besides etcd's, the API server first.
var Components = []string{APIServer, ControllerManager, Scheduler}

// sharedKeys are the files that all control-plane nodes have in common, and that
// `kubeadm join` carries. kubeadm makes each node's own certificates from them.
var sharedKeys = []string{"ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key", "sa.key", "sa.pub"}

var (
	nodeCertificates = []string{
		"apiserver", "apiserver-kubelet-client", "apiserver-etcd-client", "front-proxy-client", "etcd/server", "etcd/peer", "etcd/healthcheck-client",
	}
	kubeconfigs = []string{"admin", "super-admin", "kubelet", "bootstrap-kubelet", "controller-manager", "scheduler"}
)

// Essentials are the host files of a control plane that kubeadm cannot make again.
type Essentials struct {
	dir Dir
	// CertDir is kubeadm's certificatesDir.
	CertDir string
	// Keys are the CAs and the service account keys.
	Keys []string
	// Encryption is the configuration for encryption at rest, if there is one.
	Encryption string
	// Named are the other files that the components' flags name, Encryption included.
	Named []string
}

// Essentials works them out from the components' manifests, the API server's first.
func (d Dir) Essentials(pods []*corev1.Pod) Essentials {
	e := Essentials{dir: d, CertDir: path.Join(string(d), "pki"), Encryption: hostFile(pods[0], EncryptionFlag)}
	if dir, ok := Volume(pods[0], "k8s-certs"); ok {
		e.CertDir = path.Clean(dir)
	}
	for _, name := range sharedKeys {
		e.Keys = append(e.Keys, path.Join(e.CertDir, name))
	}
	for _, pod := range pods {
		for _, arg := range Args(pod) {
			file, ok := HostPath(pod, arg.Value)
			if ok && path.IsAbs(arg.Value) && namesInput(arg.Name) && !e.OfOneNode(file) && !slices.Contains(e.Keys, file) {
				e.Named = append(e.Named, file)
			}
		}
	}
	e.Named = slices.Compact(slices.Sorted(slices.Values(e.Named)))
	return e
}

// OfOneNode reports whether a path is one that kubeadm writes anew for each node.
func (e Essentials) OfOneNode(file string) bool {
	stem := strings.TrimSuffix(file, path.Ext(file))
	switch path.Ext(file) {
	case ".crt", ".key":
		return slices.ContainsFunc(nodeCertificates, func(name string) bool { return stem == path.Join(e.CertDir, name) })
	case ".conf":
		return path.Dir(file) == string(e.dir) && slices.Contains(kubeconfigs, path.Base(stem))
	}
	return path.Dir(file) == e.dir.Manifests()
}

// namesInput tells the flags that name a file to read from those that name a log or a directory.
func namesInput(flag string) bool {
	return flag != "log-file" && (strings.HasSuffix(flag, "file") || strings.HasSuffix(flag, "config") || strings.HasSuffix(flag, "-authority"))
}

func hostFile(pod *corev1.Pod, flag string) string {
	inside, found := Flag(pod, flag)
	if !found {
		return ""
	}
	file, _ := HostPath(pod, inside)
	return file
}

// PodArg is one flag of a pod's command line.
type PodArg struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Args returns the flags of the pod's first container, in order. One without a value is "true".
func Args(pod *corev1.Pod) (args []PodArg) {
	c := &pod.Spec.Containers[0]
	words := slices.Concat(c.Command, c.Args)
	for i, word := range words {
		flag, isFlag := strings.CutPrefix(word, "--")
		if !isFlag {
			continue
		}
		name, value, joined := strings.Cut(flag, "=")
		if !joined {
			if value = "true"; i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
				value = words[i+1]
			}
		}
		args = append(args, PodArg{name, value})
	}
	return args
}
