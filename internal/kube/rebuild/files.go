package rebuild

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/internal/backup"
	"quorate.dev/quorate/internal/backup/hostfiles"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/sys/store"
)

const otherFiles = "name a backup that has them with --files-from"

// files are a backup's host files. They wait in memory, so a command that is
// killed at its prompt leaves no key behind.
type files struct {
	kubeadm.Essentials
	tree hostfiles.Tree
	// pods are the components' manifests, the API server's first.
	pods []*corev1.Pod
	// chosen is what to write, and encryption the configuration that the API server will read.
	chosen     hostfiles.Tree
	encryption []byte
}

func readFiles(ctx context.Context, source backup.Source) (*files, error) {
	f := &files{chosen: hostfiles.Tree{}}
	err := source.HostFiles(ctx, func(archive io.Reader, limit int64) (err error) {
		f.tree, err = hostfiles.ReadTree(archive, limit)
		return err
	})
	if errors.Is(err, backup.ErrNoHostFiles) {
		return nil, errors.New("the backup holds no host files, so it lacks the cluster's CAs and keys; " + otherFiles)
	}
	if err != nil {
		return nil, err
	}
	for _, name := range kubeadm.Components {
		if pod := f.pod(name); pod != nil {
			f.pods = append(f.pods, pod)
		} else if name == kubeadm.APIServer {
			return nil, fmt.Errorf("the backup lacks a readable %s, which names the control plane's files; %s", kubeadm.DefaultDir.Manifest(name), otherFiles)
		}
	}
	f.Essentials = kubeadm.DefaultDir.Essentials(f.pods)
	return f, nil
}

// pod returns nil unless the backup has that manifest.
func (f *files) pod(name string) *corev1.Pod {
	file, _ := f.tree.File(kubeadm.DefaultDir.Manifest(name))
	pod := new(corev1.Pod)
	if yaml.Unmarshal(file.Data, pod) != nil || len(pod.Spec.Containers) == 0 {
		return nil
	}
	return pod
}

func (f *files) likelyDataDir() string {
	for _, name := range []string{kubeadm.Agent, kubeadm.Etcd} {
		if pod := f.pod(name); pod != nil {
			if dir, ok := kubeadm.Volume(pod, "etcd-data"); ok {
				return path.Clean(dir)
			}
		}
	}
	return kubeadm.DefaultDataDir
}

// systemDirs are what kubeadm mounts of the operating system's own.
var systemDirs = []string{
	"/etc/ssl/certs", "/etc/pki", "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/ca-certificates", "/usr/share/ca-certificates",
	"/usr/local/share/ca-certificates", "/usr/libexec/kubernetes/kubelet-plugins/volume/exec",
}

// mounted returns the backup's files in the components' volumes. One that a flag names may name these in turn.
func (f *files) mounted() (found []string) {
	for _, pod := range f.pods {
		for _, v := range pod.Spec.Volumes {
			if v.HostPath == nil || slices.Contains(systemDirs, v.HostPath.Path) {
				continue
			}
			held := f.tree.Resolve(v.HostPath.Path)
			for name, entry := range f.tree {
				rest, within := strings.CutPrefix(name+"/", held+"/")
				file := path.Join(v.HostPath.Path, rest)
				if within && entry.Mode.IsRegular() && !f.OfOneNode(file) && file != ConfigFile && !strings.HasPrefix(path.Base(file), ".") {
					found = append(found, file)
				}
			}
		}
	}
	return found
}

// chooseFiles overwrites nothing. A node that joins gets the keys from kubeadm.
func (p *Plan) chooseFiles(withKeys bool) error {
	f := p.files
	var missing []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(f.Keys, f.Named, f.mounted())))) {
		isKey := slices.Contains(f.Keys, name)
		entry, held := f.tree.File(name)
		own, err := os.ReadFile(p.machine.path(name))
		switch absent := errors.Is(err, fs.ErrNotExist); {
		case isKey && !withKeys:
		case absent && held:
			f.chosen[name], own = entry, entry.Data
		case absent:
			missing = append(missing, name)
		case err != nil:
			return err
		case !held || bytes.Equal(own, entry.Data):
		case isKey:
			return fmt.Errorf("this machine is not blank: its %s is not the backup's; move it away first", name)
		default:
			p.warnf("this machine's %s stays, though it differs from the backup's", name)
		}
		if name == f.Encryption {
			f.encryption = own
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the backup lacks %s; put your own copies there, or %s", strings.Join(missing, ", "), otherFiles)
	}
	// kubespray keeps the certificates in ssl, and a link to it where kubeadm looks by default.
	if link := path.Join(string(kubeadm.DefaultDir), "pki"); link != f.CertDir && f.tree.Resolve(link) == f.CertDir && !p.machine.has(link) {
		f.chosen[link] = f.tree[link]
	}
	if len(f.chosen) == 0 {
		p.stepf("no host file is missing on this machine")
	} else {
		p.stepf("unpack %s", strings.Join(slices.Sorted(maps.Keys(f.chosen)), ", "))
	}
	p.warnOfOtherPods()
	return nil
}

// warnOfOtherPods names static pods such as kube-vip or a KMS plugin. They may hold the old node's address.
func (p *Plan) warnOfOtherPods() {
	known := slices.Concat(kubeadm.Components, []string{kubeadm.Etcd, kubeadm.Agent})
	for _, name := range slices.Sorted(maps.Keys(p.files.tree)) {
		pod := strings.TrimSuffix(path.Base(name), ".yaml")
		if path.Dir(name) == kubeadm.DefaultDir.Manifests() && !slices.Contains(known, pod) && !strings.HasPrefix(pod, ".") && !p.machine.has(name) {
			p.warnf("the old node also had %s, which is not unpacked; if kubeadm needs that pod, get it with `quorate backup export --unpack-files DIR`", name)
		}
	}
}

func (f *files) write(m Machine) error {
	for name, entry := range f.chosen {
		err := os.MkdirAll(m.path(path.Dir(name)), 0o755)
		if err == nil && entry.Link != "" {
			err = errors.Join(os.MkdirAll(m.path(f.CertDir), 0o755), os.Symlink(entry.Link, m.path(name)))
		} else if err == nil {
			err = store.OS.WriteFile(m.path(name), entry.Data, entry.Mode.Perm())
		}
		if err != nil {
			return fmt.Errorf("cannot unpack %s: %w", name, err)
		}
	}
	return nil
}
