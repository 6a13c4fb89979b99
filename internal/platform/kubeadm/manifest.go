package kubeadm

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/internal/sys/store"
)

// The agent and the operator look at the same few manifests again and again, and YAML
// is slow. The files are read each time, and only the work on unchanged bytes is spared.
var parsed, written cache

// cache holds the latest manifest of each path.
type cache struct {
	mu    sync.Mutex
	known map[string]manifest
}

type manifest struct {
	text []byte
	pod  *corev1.Pod
}

// get returns the pod that was put with this text, which must not be changed, or nil.
func (c *cache) get(path string, text []byte) *corev1.Pod {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.known[path]; bytes.Equal(m.text, text) {
		return m.pod
	}
	return nil
}

func (c *cache) put(path string, text []byte, pod *corev1.Pod) {
	const mostPaths = 32
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil || len(c.known) > mostPaths {
		c.known = map[string]manifest{}
	}
	c.known[path] = manifest{text, pod.DeepCopy()}
}

// ReadPod reads a manifest. The error wraps fs.ErrNotExist if there is none.
func ReadPod(path string) (*corev1.Pod, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if pod := parsed.get(path, text); pod != nil {
		return pod.DeepCopy(), nil
	}
	pod := new(corev1.Pod)
	if err := yaml.Unmarshal(text, pod); err != nil {
		return nil, fmt.Errorf("%s is not a pod manifest: %w", path, err)
	}
	if pod.Kind != "Pod" || len(pod.Spec.Containers) == 0 {
		return nil, fmt.Errorf("%s is not a pod manifest: it needs kind Pod and a container", path)
	}
	parsed.put(path, text, pod)
	return pod, nil
}

// WritePod replaces a manifest, unless it already says the same, and reports
// whether it did. The temporary file's name starts with a dot, so the kubelet
// never runs it. It waits for a kubelet that is starting.
func WritePod(path string, pod *corev1.Pod) (changed bool, err error) {
	pod = pod.DeepCopy()
	pod.APIVersion, pod.Kind = "v1", "Pod"
	before, _ := os.ReadFile(path) // One that cannot be read is written.
	if reflect.DeepEqual(written.get(path, before), pod) {
		return false, nil
	}
	text, err := yaml.Marshal(pod)
	if err != nil {
		return false, err
	}
	if written.put(path, text, pod); bytes.Equal(before, text) {
		return false, nil
	}
	if len(before) > 0 && KubeletIsStarting() {
		AwaitKubelet()
		if now, _ := os.ReadFile(path); !bytes.Equal(before, now) {
			return false, fmt.Errorf("another tool changed %s while the kubelet was starting", path)
		}
	}
	return true, store.OS.WriteFile(path, text, 0o600)
}
