package spec

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/api/v1alpha1"
)

// field is a struct's field under its name in the file.
type field struct {
	name  string
	index []int
	typ   reflect.Type
}

func fieldsOf(t reflect.Type) []field {
	var fields []field
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name != "" || !f.Anonymous {
			fields = append(fields, field{name, f.Index, f.Type})
			continue
		}
		for _, inner := range fieldsOf(f.Type) {
			fields = append(fields, field{inner.name, append([]int{f.Index[0]}, inner.index...), inner.typ})
		}
	}
	return fields
}

// isScalar reports whether a value of the type is written as one word.
func isScalar(t reflect.Type) bool {
	if k := t.Kind(); k != reflect.Struct {
		return k != reflect.Map && k != reflect.Slice && k != reflect.Pointer
	}
	return t == reflect.TypeFor[metav1.Duration]() || t == reflect.TypeFor[resource.Quantity]()
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

// suggest says what an unknown field may have meant: a neighbour spelled much
// like it, or a field of that name at another depth.
func suggest(name, parent string, known []field) string {
	typed := fold(fmt.Sprintf("%.80s", name))
	var names []string
	best, least := "", 2+len(typed)/5
	for _, f := range known {
		names = append(names, f.name)
		if d := levenshtein.ComputeDistance(typed, fold(f.name)); d < least {
			best, least = f.name, d
		}
	}
	if elsewhere := locate(reflect.TypeFor[v1alpha1.Spec](), "spec", typed); elsewhere != "" && least > 0 {
		return fmt.Sprintf("did you mean %s? Check the indentation", elsewhere)
	}
	if best != "" {
		return fmt.Sprintf("did you mean %s?", join(parent, best))
	}
	return "the fields here are " + strings.Join(names, ", ")
}

var separators = strings.NewReplacer("-", "", "_", "")

func fold(name string) string { return separators.Replace(strings.ToLower(name)) }

func locate(t reflect.Type, path, folded string) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || isScalar(t) {
		return ""
	}
	for _, f := range fieldsOf(t) {
		if fold(f.name) == folded {
			return join(path, f.name)
		}
		if found := locate(f.typ, join(path, f.name), folded); found != "" {
			return found
		}
	}
	return ""
}
