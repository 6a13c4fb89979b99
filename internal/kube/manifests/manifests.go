// Package manifests defines what is installed in Kubernetes. It is the one
// source of `quorate manifests` and of the Helm chart.
package manifests

import (
	"embed"
	"io"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/internal/platform/kubeadm"
)

// Names that the install and the operator share.
const (
	Namespace = "quorate-system"
	// Operator names the DaemonSet, its account, its roles and its Lease.
	Operator = "quorate-operator"
	// MetricsService lists the agents' metrics.
	MetricsService = "quorate-metrics"
	// DefaultImage is the name that `make image` gives the image.
	DefaultImage = "localhost/quorate:dev"
	// StateDir is quorate's directory on every node.
	StateDir = "/var/lib/quorate"
	// ControlPlaneLabel marks the Nodes on which the operator runs.
	ControlPlaneLabel = "node-role.kubernetes.io/control-plane"
	// ComponentLabel tells quorate's objects apart.
	ComponentLabel = "app.kubernetes.io/component"
)

// CRD is the definition of the Etcd resource, as `make generate` wrote it.
//
//go:embed quorate.dev_etcds.yaml
var CRD string

//go:embed quorate.dev_*.yaml
var definitions embed.FS

// CRDs returns the definition of each of quorate's resources, as a YAML document
// that begins with its separator.
func CRDs() []string {
	files, _ := definitions.ReadDir(".") // Embedded files can be read.
	var crds []string
	for _, file := range files {
		text, _ := definitions.ReadFile(file.Name())
		crds = append(crds, string(text))
	}
	return crds
}

// Labels returns the labels of one of quorate's components.
func Labels(component string) map[string]string {
	return map[string]string{"app.kubernetes.io/name": "quorate", ComponentLabel: component}
}

// Write prints the whole install as one YAML stream.
func Write(w io.Writer, image string, pullSecrets ...string) error {
	stream := []byte(strings.Join(CRDs(), ""))
	for _, object := range append([]runtime.Object{SystemNamespace()}, Objects(image, pullSecrets...)...) {
		text, err := Marshal(object)
		if err != nil {
			return err
		}
		stream = append(append(stream, "---\n"...), text...)
	}
	_, err := w.Write(stream)
	return err
}

// Marshal returns an object as YAML, without a status.
func Marshal(object runtime.Object) ([]byte, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, err
	}
	delete(fields, "status")
	return yaml.Marshal(fields)
}

// SystemNamespace returns the namespace. Its pods use the host's network and
// files, which only the privileged Pod Security level admits.
func SystemNamespace() *corev1.Namespace {
	return &corev1.Namespace{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
		ObjectMeta: metav1.ObjectMeta{Name: Namespace, Labels: map[string]string{
			"pod-security.kubernetes.io/enforce": "privileged",
			"pod-security.kubernetes.io/warn":    "privileged",
			"pod-security.kubernetes.io/audit":   "privileged",
		}},
	}
}

// Objects returns everything but the CRDs and the namespace, in the order to apply it.
// The pull Secrets are named in quorate's namespace.
func Objects(image string, pullSecrets ...string) []runtime.Object {
	return append(slices.Concat(access(), gateway(), kubeadmConfigAccess()), daemonSet(image, pullSecrets))
}

func named(namespace string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: Operator, Namespace: namespace, Labels: Labels("operator")}
}

// Confined returns the settings of a container that needs no privilege.
func Confined() *corev1.SecurityContext {
	return &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		ReadOnlyRootFilesystem:   new(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
}

// Requests returns a container's resource requests. Nothing here has a limit:
// it must not be killed or throttled while etcd needs it.
func Requests(cpu, memory string) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse(cpu),
		corev1.ResourceMemory: resource.MustParse(memory),
	}}
}

func daemonSet(image string, pullSecrets []string) *appsv1.DaemonSet {
	field := func(name, path string) corev1.EnvVar {
		return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
	}
	security := Confined()
	security.RunAsUser = new(int64(0))
	// kubespray gives the directory of the manifests to another user.
	security.Capabilities.Add = []corev1.Capability{"DAC_OVERRIDE"}
	security.SELinuxOptions = &corev1.SELinuxOptions{Type: kubeadm.HostSELinuxType}
	pod := corev1.PodSpec{
		ServiceAccountName: Operator,
		HostNetwork:        true,
		DNSPolicy:          corev1.DNSDefault,
		PriorityClassName:  "system-node-critical",
		NodeSelector:       map[string]string{ControlPlaneLabel: ""},
		Tolerations:        []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Containers: []corev1.Container{{
			Name:            "operator",
			Image:           image,
			ImagePullPolicy: corev1.PullIfNotPresent,
			Command:         []string{"quorate", "operator", "--node=$(NODE)", "--pod=$(POD)"},
			Env:             []corev1.EnvVar{field("NODE", "spec.nodeName"), field("POD", "metadata.name")},
			Resources:       Requests("10m", "40Mi"),
			SecurityContext: security,

			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
	}
	for _, name := range pullSecrets {
		pod.ImagePullSecrets = append(pod.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	kubeadm.Mount(&pod, "state", StateDir, false)
	kubeadm.Mount(&pod, "manifests", kubeadm.DefaultDir.Manifests(), false)
	return &appsv1.DaemonSet{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"},
		ObjectMeta: named(Namespace),
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: Labels("operator")},
			// Each new pod replaces its node's agent; this spaces those restarts out.
			MinReadySeconds: 5,
			UpdateStrategy:  appsv1.DaemonSetUpdateStrategy{Type: appsv1.RollingUpdateDaemonSetStrategyType},
			Template:        corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: Labels("operator")}, Spec: pod},
		},
	}
}
