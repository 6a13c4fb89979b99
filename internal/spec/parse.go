// Package spec reads, checks and compares the Etcd file that `init` and `apply`
// take. It is strict, since a field that was ignored would be a field reset.
package spec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"quorate.dev/quorate/api/v1alpha1"
)

// MaxSize is the size of the largest file, in bytes.
const MaxSize = 1 << 20

// File is one Etcd object in YAML or JSON, as a person or `kubectl get` wrote it.
// Its fields have yet to be checked.
type File struct {
	// name leads every error, unless it is empty.
	name   string
	object *yaml.Node
}

// Open reads the file at path.
func Open(path string) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return Load(path, f)
}

// Load reads a file from a stream, which need not end.
func Load(name string, r io.Reader) (*File, error) {
	f := &File{name: name}
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err == nil {
		f.object, err = parseObject(data)
	}
	if err != nil {
		return nil, f.named(err)
	}
	return f, nil
}

// Parse reads and checks a whole spec.
func Parse(data []byte) (v1alpha1.Spec, error) {
	f, err := Load("", bytes.NewReader(data))
	if err != nil {
		return v1alpha1.Spec{}, err
	}
	return f.Spec()
}

// Spec returns the file as a whole spec, checked.
func (f *File) Spec() (v1alpha1.Spec, error) { return f.decode(v1alpha1.Spec{}, false) }

// Over returns base with the file laid over it, checked. As in a JSON merge patch,
// mappings merge, a list replaces a list, and null unsets.
func (f *File) Over(base v1alpha1.Spec) (v1alpha1.Spec, error) {
	return f.decode(*base.DeepCopy(), true)
}

// NamesEtcd reports whether the file says which etcd to run.
func (f *File) NamesEtcd() bool {
	n := f.object
	for _, key := range []string{"spec", "etcd"} {
		if n = child(n, key); n == nil {
			return false
		}
		if n.Kind == yaml.AliasNode {
			n = n.Alias
		}
	}
	return child(n, "binary") != nil || child(n, "image") != nil
}

func (f *File) decode(base v1alpha1.Spec, merging bool) (v1alpha1.Spec, error) {
	etcd := v1alpha1.Etcd{Spec: base}
	d := decoder{lines: map[string]int{}, merging: merging}
	if err := d.decode(f.object, reflect.ValueOf(&etcd).Elem(), ""); err != nil {
		return v1alpha1.Spec{}, f.named(err)
	}
	err := Validate(etcd.Spec)
	if bad, ok := errors.AsType[*fieldError](err); ok && d.lines[bad.path] > 0 {
		err = fmt.Errorf("line %d: %w", d.lines[bad.path], err)
	} else if ok && merging {
		err = fmt.Errorf("laid over the spec in force, %w", err)
	}
	if err != nil {
		return v1alpha1.Spec{}, f.named(err)
	}
	return etcd.Spec, nil
}

func (f *File) named(err error) error {
	if f.name == "" {
		return err
	}
	return fmt.Errorf("%s: %w", f.name, err)
}

func parseObject(data []byte) (*yaml.Node, error) {
	if len(data) > MaxSize {
		return nil, errors.New("the file is too large: a spec is at most 1 MiB")
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	if err != nil {
		return nil, err
	}
	doc, err := onlyDocument(respellJSON(data))
	if err != nil {
		return nil, err
	}
	return object(doc)
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// respellJSON rewrites a JSON file's strings, on their own lines, without the
// escapes that the YAML parser lacks: \/ and surrogate pairs.
func respellJSON(data []byte) []byte {
	if !json.Valid(data) || !utf8.Valid(data) {
		return data
	}
	return jsonString.ReplaceAllFunc(data, func(literal []byte) []byte {
		var s string
		if json.Unmarshal(literal, &s) != nil {
			return literal
		}
		return []byte(strconv.Quote(s))
	})
}

// onlyDocument returns the one document of a file that is not blank.
func onlyDocument(data []byte) (*yaml.Node, error) {
	var only *yaml.Node
	dec := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var doc yaml.Node
		err := dec.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF) && only == nil:
			return nil, errors.New(`the file is empty; a spec that sets no field is written "spec: {}"`)
		case errors.Is(err, io.EOF):
			return only, nil
		case err != nil:
			return nil, syntaxError(data, err)
		case isNull(doc.Content[0]):
		case only != nil:
			return nil, errorAt(doc.Content[0], "a second document begins, but the file must hold one Etcd object")
		default:
			only = doc.Content[0]
		}
	}
}

// syntaxError names the causes that the YAML parser's own words hide.
func syntaxError(data []byte, err error) error {
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.Contains(cause, "UTF-8") || strings.Contains(cause, "control characters") {
		return errors.New("the file is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8")
	}
	isJSON := bytes.HasPrefix(bytes.TrimSpace(data), []byte("{"))
	for i, line := range strings.Split(string(data), "\n") {
		switch start := strings.TrimLeft(line, " "); {
		case strings.HasPrefix(start, "\t") && !isJSON:
			return fmt.Errorf("line %d: YAML is indented with spaces, not tabs", i+1)
		case strings.HasPrefix(start, "```"):
			return fmt.Errorf("line %d: remove the Markdown fence", i+1)
		case strings.HasPrefix(start, "//"):
			return fmt.Errorf("line %d: a comment begins with #, not //", i+1)
		case strings.Contains(line, "\u00a0") && !strings.HasPrefix(start, "#"):
			return fmt.Errorf("line %d: replace the no-break space (U+00A0) with a plain one", i+1)
		}
	}
	return fmt.Errorf("the file is neither YAML nor JSON: %s", cause)
}

// object finds the Etcd object in a document. It checks the kind before any
// field, so that the wrong file is called that.
func object(doc *yaml.Node) (*yaml.Node, error) {
	if kind := child(doc, "kind"); kind != nil && (kind.Value == "List" || kind.Value == v1alpha1.Kind+"List") {
		items := child(doc, "items")
		if items == nil || items.Kind != yaml.SequenceNode || len(items.Content) != 1 {
			return nil, errorAt(kind, "the list must hold one Etcd object")
		}
		doc = items.Content[0]
	}
	if doc.Kind != yaml.MappingNode || len(doc.Content) == 0 {
		return nil, errorAt(doc, "the file must hold an Etcd object, with the fields apiVersion, kind and spec")
	}
	for _, want := range [][2]string{{"kind", v1alpha1.Kind}, {"apiVersion", v1alpha1.APIVersion}} {
		if got := child(doc, want[0]); got != nil && got.Value != want[1] {
			return nil, errorAt(got, "%s must be %s, not %s", want[0], want[1], describe(got))
		}
	}
	return doc, nil
}

func child(n *yaml.Node, key string) *yaml.Node {
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if n.Content[i].Value == key {
			return n.Content[i+1]
		}
	}
	return nil
}
