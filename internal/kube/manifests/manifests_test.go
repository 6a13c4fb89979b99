package manifests

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/api/v1alpha1"
)

// object is what the tests read of any object in the stream.
type object struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`

	RoleRef  rbacv1.RoleRef
	Subjects []rbacv1.Subject
	Spec     struct{ Template corev1.PodTemplateSpec }
}

func install(t *testing.T, image string, pullSecrets ...string) []object {
	t.Helper()
	var stream strings.Builder
	if err := Write(&stream, image, pullSecrets...); err != nil {
		t.Fatal(err)
	}
	var objects []object
	for document := range strings.SplitSeq(strings.TrimPrefix(stream.String(), "---\n"), "\n---\n") {
		var o object
		if err := yaml.Unmarshal([]byte(document), &o); err != nil {
			t.Fatal(err)
		}
		objects = append(objects, o)
	}
	return objects
}

func TestEachObjectComesAfterWhatItNeeds(t *testing.T) {
	type key struct{ kind, namespace, name string }
	// Every cluster has these.
	seen := map[key]bool{{"Namespace", "", metav1.NamespaceDefault}: true, {"Namespace", "", metav1.NamespaceSystem}: true}
	for i, o := range install(t, DefaultImage) {
		var needs []key
		if o.Namespace != "" {
			needs = append(needs, key{"Namespace", "", o.Namespace})
		}
		switch o.RoleRef.Kind {
		case "Role":
			needs = append(needs, key{"Role", o.Namespace, o.RoleRef.Name})
		case "ClusterRole":
			needs = append(needs, key{"ClusterRole", "", o.RoleRef.Name})
		}
		for _, s := range o.Subjects {
			if s.Kind == rbacv1.ServiceAccountKind {
				needs = append(needs, key{s.Kind, s.Namespace, s.Name})
			}
		}
		if account := o.Spec.Template.Spec.ServiceAccountName; account != "" {
			needs = append(needs, key{rbacv1.ServiceAccountKind, o.Namespace, account})
		}
		own := key{o.Kind, o.Namespace, o.Name}
		for _, need := range needs {
			if !seen[need] {
				t.Errorf("%v comes before %v", own, need)
			}
		}
		if seen[own] {
			t.Errorf("%v comes twice", own)
		}
		if (o.Kind == "CustomResourceDefinition") != (i < len(CRDs())) {
			t.Errorf("%v is object %d, and the CRDs must come first", own, i)
		}
		// The operator starts with all its permissions.
		if strings.HasSuffix(o.Kind, "RoleBinding") && seen[key{"DaemonSet", Namespace, Operator}] {
			t.Errorf("%v comes after the operator", own)
		}
		seen[own] = true
	}
	if !seen[key{"CustomResourceDefinition", "", "etcds.quorate.dev"}] {
		t.Error("the Etcd resource is not defined")
	}
}

func TestTheOperatorsPod(t *testing.T) {
	const image = "registry.example:5000/quorate:#1"
	objects := install(t, image, "123")
	pod := objects[slices.IndexFunc(objects, func(o object) bool { return o.Kind == "DaemonSet" && o.Name == Operator })].Spec.Template.Spec
	var paths []string
	for _, v := range pod.Volumes {
		if v.HostPath != nil {
			paths = append(paths, v.HostPath.Path)
		}
	}
	for _, diff := range []string{
		cmp.Diff(image, pod.Containers[0].Image),
		cmp.Diff([]corev1.LocalObjectReference{{Name: "123"}}, pod.ImagePullSecrets),
		cmp.Diff([]string{"/var/lib/quorate", "/etc/kubernetes/manifests"}, paths),
		cmp.Diff(&corev1.Capabilities{Add: []corev1.Capability{"DAC_OVERRIDE"}, Drop: []corev1.Capability{"ALL"}}, pod.Containers[0].SecurityContext.Capabilities),
	} {
		if diff != "" {
			t.Error(diff)
		}
	}
}

// One duration that Go cannot read would keep the operator from reading the whole resource.
func TestEveryDurationHasAPattern(t *testing.T) {
	type schema struct {
		Pattern    string
		Properties map[string]schema
	}
	var crd struct {
		Spec struct {
			Versions []struct {
				Schema struct{ OpenAPIV3Schema schema }
			}
		}
	}
	if err := yaml.Unmarshal([]byte(CRD), &crd); err != nil {
		t.Fatal(err)
	}
	var check func(reflect.Type, schema)
	check = func(of reflect.Type, s schema) {
		for field := range of.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if field.Type.Kind() == reflect.Struct {
				check(field.Type, s.Properties[name])
			} else if field.Type == reflect.TypeFor[*metav1.Duration]() && s.Properties[name].Pattern == "" {
				t.Errorf("%s takes any string; give it the markers of the other durations, and run `make generate`", name)
			}
		}
	}
	check(reflect.TypeFor[v1alpha1.Spec](), crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"])
}
