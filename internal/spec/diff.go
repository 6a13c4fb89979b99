package spec

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/api/v1alpha1"
)

// Diff returns one line for each field that differs, sorted by field, such as
// "spec.etcd.quota: (unset) -> 8Gi".
func Diff(before, after v1alpha1.Spec) []string {
	was, is := map[string]string{}, map[string]string{}
	flatten(reflect.ValueOf(before), "spec", was)
	flatten(reflect.ValueOf(after), "spec", is)
	either := maps.Clone(was)
	maps.Copy(either, is)
	var lines []string
	for _, path := range slices.Sorted(maps.Keys(either)) {
		if was[path] != is[path] {
			lines = append(lines, fmt.Sprintf("%s: %s -> %s", path, cmp.Or(was[path], "(unset)"), cmp.Or(is[path], "(unset)")))
		}
	}
	return lines
}

// flatten notes the text of every field that is set, by its path.
func flatten(v reflect.Value, path string, into map[string]string) {
	if v.IsZero() {
		return
	}
	switch v = reflect.Indirect(v); {
	case isScalar(v.Type()):
		into[path] = text(v)
	case v.Kind() == reflect.Map:
		for key, value := range v.Seq2() {
			into[join(path, key.String())] = text(value)
		}
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			flatten(v.Index(i), fmt.Sprintf("%s[%d]", path, i), into)
		}
	default:
		for _, f := range fieldsOf(v.Type()) {
			flatten(v.FieldByIndex(f.index), join(path, f.name), into)
		}
	}
}

func text(v reflect.Value) string {
	if v.Kind() == reflect.String {
		return fmt.Sprintf("%q", v.String())
	}
	p := reflect.New(v.Type())
	p.Elem().Set(v)
	switch x := p.Interface().(type) {
	case *metav1.Duration:
		return x.Duration.String()
	case *resource.Quantity:
		return x.String()
	}
	return fmt.Sprint(v)
}
