package rebuild

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

const maxGiven = 1 << 20

// Given is a person's own configuration for kubeadm.
type Given struct {
	// Name and Address are the node's, if its InitConfiguration says.
	Name, Address string

	byKind map[string][]byte
}

// otherKinds are often kept in the same file. kube-proxy comes back with the data.
var otherKinds = []string{"KubeProxyConfiguration", "JoinConfiguration", "UpgradeConfiguration", "ResetConfiguration"}

// ReadGiven reads a file that `kubeadm init --config` would take.
func ReadGiven(file io.Reader) (Given, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxGiven+1))
	if err == nil && len(text) > maxGiven {
		err = errors.New("it is larger than 1 MiB")
	}
	if err != nil {
		return Given{}, err
	}
	g := Given{byKind: map[string][]byte{}}
	// YAML ends a line at a CR too, but the splitter of documents does not.
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
	reader := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(lines)))
	for number := 1; ; number++ {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err := cmp.Or(err, g.add(document)); err != nil {
			return Given{}, fmt.Errorf("document %d: %w", number, err)
		}
	}
	if len(g.byKind) == 0 {
		return Given{}, fmt.Errorf("it has no %s, %s or %s", initKind, clusterKind, kubeletKind)
	}
	var node initConfiguration
	if err := yaml.Unmarshal(g.byKind[initKind], &node); err != nil {
		return Given{}, fmt.Errorf("%s: %w", initKind, err)
	}
	g.Name, g.Address = node.NodeRegistration.Name, node.LocalAPIEndpoint.AdvertiseAddress
	return g, nil
}

func (g Given) add(document []byte) error {
	var head *metav1.TypeMeta
	asJSON, err := yaml.YAMLToJSONStrict(document)
	if err := cmp.Or(err, yaml.Unmarshal(asJSON, &head)); err != nil {
		return err
	}
	switch {
	case head == nil || slices.Contains(otherKinds, head.Kind):
		return nil
	case !slices.Contains([]string{initKind, clusterKind, kubeletKind}, head.Kind):
		return fmt.Errorf("its kind is %q, not %s, %s or %s", head.Kind, initKind, clusterKind, kubeletKind)
	case g.byKind[head.Kind] != nil:
		return fmt.Errorf("it is a second %s; keep one", head.Kind)
	}
	g.byKind[head.Kind], err = yaml.JSONToYAML(asJSON)
	return err
}
