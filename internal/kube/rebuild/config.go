package rebuild

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/internal/backup/dbfile"
	"quorate.dev/quorate/internal/kube/operator"
	"quorate.dev/quorate/internal/platform/kubeadm"
)

// The kinds of kubeadm's documents. The ConfigMap kubeadm-config has the first under its kind.
const (
	clusterKind = "ClusterConfiguration"
	initKind    = "InitConfiguration"
	kubeletKind = "KubeletConfiguration"
)

// configuration is kubeadm's ClusterConfiguration. Its text also has the fields that are not named here.
type configuration struct {
	APIVersion           string    `json:"apiVersion"`
	KubernetesVersion    string    `json:"kubernetesVersion"`
	ControlPlaneEndpoint string    `json:"controlPlaneEndpoint"`
	CertificatesDir      string    `json:"certificatesDir"`
	APIServer            component `json:"apiServer"`
	Networking           struct {
		DNSDomain string `json:"dnsDomain"`
	} `json:"networking"`
	Etcd struct {
		External *struct{} `json:"external"`
		Local    struct {
			DataDir string `json:"dataDir"`
		} `json:"local"`
	} `json:"etcd"`

	text []byte
	// moved is set if the API may not be where it was.
	moved bool
}

// clusterPatch is what a restore changes in it.
type clusterPatch struct {
	ControlPlaneEndpoint string    `json:"controlPlaneEndpoint,omitempty"`
	APIServer            component `json:"apiServer,omitzero"`
}

func (c *configuration) dataDir() string {
	return path.Clean(cmp.Or(c.Etcd.Local.DataDir, kubeadm.DefaultDataDir))
}

// mentions ignores the names for certificates, where one too many does no harm.
func (c *configuration) mentions(address string) bool {
	text := regexp.MustCompile(`(?m)^\s*- [^\s=]+$`).ReplaceAll(c.text, nil)
	return regexp.MustCompile(`(^|[^0-9a-f.:])` + regexp.QuoteMeta(address) + `($|[^0-9a-f])`).Match(text)
}

// overlay lays a patch over a YAML document, which may be empty.
func overlay[T any](document []byte, patch T) ([]byte, error) {
	base, err := yaml.YAMLToJSON(document)
	if len(document) == 0 {
		base = []byte("{}")
	}
	edits, patchErr := json.Marshal(patch)
	if err := errors.Join(err, patchErr); err != nil {
		return nil, err
	}
	merged, err := jsonpatch.MergePatch(base, edits)
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(merged)
}

// configure makes the configuration for `kubeadm init`, and stores the same in the data for `kubeadm join`.
func (p *Plan) configure(r Request, d *data, db dbfile.Info) (*configuration, error) {
	const supply = "give kubeadm's configuration with --config"
	given := maps.Collect(maps.All(r.Config.byKind)) // never nil
	if len(given) > 0 {
		p.stepf("take the %s from --config", strings.Join(slices.Sorted(maps.Keys(given)), " and the "))
	}
	if given[kubeletKind] == nil {
		stored, err := d.configMap(kubeletConfig)
		if err != nil {
			return nil, fmt.Errorf("%w; %s", err, supply)
		}
		if stored != nil {
			given[kubeletKind] = []byte(stored.Data["kubelet"])
		}
	}
	stored, err := d.configMap(kubeadmConfig)
	switch {
	case stored != nil && given[clusterKind] == nil && stored.Data[clusterKind] != "":
		given[clusterKind] = []byte(stored.Data[clusterKind])
	case given[clusterKind] == nil:
		return nil, fmt.Errorf("%w; %s", cmp.Or(err, errors.New("the backup has no ConfigMap kubeadm-config, so it may not be of a kubeadm cluster")), supply)
	case stored == nil:
		p.warnf("the ConfigMap kubeadm-config cannot be written here; before `kubeadm join`, see that it says what %s does", ConfigFile)
	}
	c, err := p.clusterConfiguration(given[clusterKind], r.Endpoint)
	if err != nil {
		return nil, err
	}
	if stored != nil {
		stored.Data = maps.Collect(maps.All(stored.Data)) // never nil
		stored.Data[clusterKind] = string(c.text)
		if d.record != nil {
			if err := operator.RestoreKubeadmConfig(stored, d.record, db.Series); err != nil {
				return nil, fmt.Errorf("cannot use the ConfigMap kubeadm-config: %w", err)
			}
		}
		c.text = []byte(stored.Data[clusterKind])
		if err := d.putConfigMap(kubeadmConfig, stored); err != nil {
			return nil, err
		}
	}
	node, err := p.initConfiguration(given[initKind], c, r)
	parts := slices.DeleteFunc([][]byte{node, c.text, given[kubeletKind]}, func(part []byte) bool { return len(part) == 0 })
	p.config = bytes.Join(parts, []byte("---\n"))
	return c, err
}

func (p *Plan) clusterConfiguration(text []byte, endpoint string) (*configuration, error) {
	c := new(configuration)
	if err := yaml.Unmarshal(text, c); err != nil {
		return nil, fmt.Errorf("cannot read kubeadm's %s: %w", clusterKind, err)
	}
	switch dir := path.Clean(cmp.Or(c.CertificatesDir, path.Join(string(kubeadm.DefaultDir), "pki"))); {
	case c.Etcd.External != nil:
		return nil, errors.New("this cluster's etcd is external to kubeadm; bring it back with `quorate restore`")
	case dir != p.files.CertDir:
		// kubeadm would find no CA there, and make a new one.
		return nil, fmt.Errorf("kubeadm's certificatesDir is %s, but the API server used %s; give a configuration that agrees with --config", dir, p.files.CertDir)
	}
	patch := clusterPatch{ControlPlaneEndpoint: endpoint}
	c.moved = endpoint != "" && endpoint != c.ControlPlaneEndpoint || c.ControlPlaneEndpoint == ""
	c.ControlPlaneEndpoint = cmp.Or(endpoint, c.ControlPlaneEndpoint)
	if flags := c.carryHandEdits(p.files); len(flags) > 0 {
		p.stepf("add to kubeadm's configuration what only the API server's manifest had: %s", strings.Join(flags, ", "))
		patch.APIServer = c.APIServer
	}
	var err error
	c.text, err = overlay(text, patch)
	return c, err
}

type initConfiguration struct {
	metav1.TypeMeta  `json:",inline"`
	LocalAPIEndpoint struct {
		AdvertiseAddress string      `json:"advertiseAddress"`
		BindPort         json.Number `json:"bindPort"`
	} `json:"localAPIEndpoint"`
	NodeRegistration struct {
		Name                  string   `json:"name"`
		IgnorePreflightErrors []string `json:"ignorePreflightErrors"`
	} `json:"nodeRegistration"`
	SkipPhases []string `json:"skipPhases"`
}

func (p *Plan) initConfiguration(given []byte, c *configuration, r Request) ([]byte, error) {
	var node initConfiguration
	if err := yaml.Unmarshal(given, &node); err != nil {
		return nil, fmt.Errorf("cannot read kubeadm's %s: %w", initKind, err)
	}
	with := func(list []string, more ...string) []string {
		return slices.Compact(slices.Sorted(slices.Values(append(list, more...))))
	}
	node.APIVersion, node.Kind = cmp.Or(node.APIVersion, c.APIVersion), initKind
	api, registration := &node.LocalAPIEndpoint, &node.NodeRegistration
	api.AdvertiseAddress, api.BindPort = r.Address.String(), cmp.Or(api.BindPort, json.Number(p.files.apiPort()))
	registration.Name = r.Name
	registration.IgnorePreflightErrors = with(registration.IgnorePreflightErrors, "DirAvailable-"+strings.ReplaceAll(c.dataDir(), "/", "-"))
	// The add-ons come back with the data. kubeadm notes those that it skips as
	// disabled, so it must not store its configuration either.
	node.SkipPhases = with(node.SkipPhases, "addon", "upload-config/kubeadm")
	return overlay(given, node)
}

func (f *files) apiPort() string {
	port, _ := kubeadm.Flag(f.pods[0], "secure-port")
	return cmp.Or(port, "6443")
}
