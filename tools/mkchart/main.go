// Command mkchart writes quorate's Helm chart. What it installs comes from the
// same code as `quorate manifests`, and its alerts from the rules file:
//
//	mkchart -version VERSION -image IMAGE -alerts FILE -o DIR
package main

import (
	"embed"
	"flag"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/pki"
)

//go:embed chart
var skeleton embed.FS

func main() {
	log.SetFlags(0)
	version := flag.String("version", "", "the chart's version")
	image := flag.String("image", "", "the default image")
	alerts := flag.String("alerts", "", "the Prometheus rules file")
	out := flag.String("o", "", "the directory to write")
	flag.Parse()
	if *version == "" || *image == "" || *alerts == "" || *out == "" {
		log.Fatal("usage: mkchart -version VERSION -image IMAGE -alerts FILE -o DIR")
	}
	if err := write(*out, *version, *image, *alerts); err != nil {
		log.Fatalf("mkchart: %v", err)
	}
}

func write(dir, version, image, alerts string) error {
	rules, err := os.ReadFile(alerts)
	if err != nil {
		return err
	}
	install, err := installTemplate()
	if err != nil {
		return err
	}
	files := map[string]string{"alerts.yaml": string(rules), "templates/install.yaml": install}
	fill := strings.NewReplacer("@VERSION@", version, "@IMAGE@", image, "@NAMESPACE@", manifests.Namespace, "@SERVER_NAME@", pki.MetricsHost)
	err = fs.WalkDir(skeleton, "chart", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := skeleton.ReadFile(path)
		files[strings.TrimPrefix(path, "chart/")] = fill.Replace(string(text))
		return err
	})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(dir, "templates"), 0o755); err != nil {
		return err
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// The install is made with these in it, and the chart's values take their place.
const (
	imageMark  = "the-image-goes-here"
	secretMark = "the-secret-goes-here"
)

var values = strings.NewReplacer(
	"{{", `{{"{{"}}`,
	imageMark, "{{ .Values.image | quote }}",
	"      imagePullSecrets:\n      - name: "+secretMark+"\n",
	"      {{- with .Values.imagePullSecrets }}\n      imagePullSecrets: {{ toJson . }}\n      {{- end }}\n",
	"        - name: NODE\n",
	"        {{- range .Values.env }}\n        - {{ toJson . }}\n        {{- end }}\n        - name: NODE\n",
)

func installTemplate() (string, error) {
	objects := []runtime.Object{manifests.SystemNamespace()}
	// Helm never upgrades what lies in crds/, so the CRDs are templates. They stay
	// on uninstalling, or they would take the user's resources with them.
	for _, text := range manifests.CRDs() {
		crd := new(unstructured.Unstructured)
		if err := yaml.Unmarshal([]byte(text), crd); err != nil {
			return "", err
		}
		if err := unstructured.SetNestedField(crd.Object, "keep", "metadata", "annotations", "helm.sh/resource-policy"); err != nil {
			return "", err
		}
		objects = append(objects, crd)
	}
	var documents []string
	for _, object := range append(objects, manifests.Objects(imageMark, secretMark)...) {
		text, err := manifests.Marshal(object)
		if err != nil {
			return "", err
		}
		documents = append(documents, "---\n"+values.Replace(string(text)))
	}
	// A release cannot own the namespace that it is kept in.
	documents[0] = `{{- if ne .Release.Namespace "` + manifests.Namespace + "\" }}\n" + documents[0] + "{{- end }}\n"
	return strings.Join(documents, ""), nil
}
