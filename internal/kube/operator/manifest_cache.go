package operator

import (
	"bytes"
	"os"
	"reflect"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/internal/platform/kubeadm"
)

// manifestCache spares an idle operator the YAML of manifests whose bytes have not changed.
type manifestCache struct {
	mu sync.Mutex
	// parsed and written hold each path's latest.
	parsed, written map[string]manifest
}

type manifest struct {
	text []byte
	pod  *corev1.Pod
}

func remember(known *map[string]manifest, path string, m manifest) {
	if *known == nil {
		*known = map[string]manifest{}
	}
	(*known)[path] = m
}

// read is kubeadm.ReadPod.
func (c *manifestCache) read(path string) (*corev1.Pod, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.parsed[path]
	if m.pod == nil || !bytes.Equal(m.text, text) {
		if m.pod, err = kubeadm.ParsePod(path, text); err != nil {
			return nil, err
		}
		remember(&c.parsed, path, manifest{text, m.pod})
	}
	return m.pod.DeepCopy(), nil
}

// write is kubeadm.WritePod.
func (c *manifestCache) write(path string, pod *corev1.Pod) (changed bool, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, _ := os.ReadFile(path) // One that cannot be read is written.
	if m := c.written[path]; bytes.Equal(m.text, before) && reflect.DeepEqual(m.pod, pod) {
		return false, nil
	}
	changed, err := kubeadm.WritePod(path, pod)
	if err == nil && !changed && len(before) > 0 {
		remember(&c.written, path, manifest{before, pod})
	}
	return changed, err
}
