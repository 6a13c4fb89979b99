package operator

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"sigs.k8s.io/yaml"
)

// clusterConfiguration is kubeadm's, as far as it bears on etcd. Only local can be changed.
type clusterConfiguration struct {
	APIVersion        string `json:"apiVersion"`
	KubernetesVersion string `json:"kubernetesVersion"`
	ImageRepository   string `json:"imageRepository"`

	local localEtcd
	// These hold every field of the document, of its `etcd` and of that one's `local`.
	top, etcd, rest rawObject
}

type rawObject map[string]json.RawMessage

type localEtcd struct {
	repository, tag string
	args            []kubeadmArg
}

type kubeadmArg struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// The versions of the document. In the older, extraArgs is a map.
const (
	kubeadmV1beta3 = "kubeadm.k8s.io/v1beta3"
	kubeadmV1beta4 = "kubeadm.k8s.io/v1beta4"
)

// parseClusterConfiguration returns nil if kubeadm does not run etcd.
func parseClusterConfiguration(text string) (*clusterConfiguration, error) {
	c := new(clusterConfiguration)
	if err := errors.Join(yaml.Unmarshal([]byte(text), c), yaml.Unmarshal([]byte(text), &c.top)); err != nil {
		return nil, err
	}
	var external rawObject
	if err := errors.Join(c.top.get("etcd", &c.etcd), c.etcd.get("external", &external), c.etcd.get("local", &c.rest)); err != nil || external != nil {
		return nil, err
	}
	var err error
	switch c.APIVersion {
	case kubeadmV1beta4:
		err = c.rest.get("extraArgs", &c.local.args)
	case kubeadmV1beta3:
		var args map[string]string
		err = c.rest.get("extraArgs", &args)
		for _, name := range slices.Sorted(maps.Keys(args)) {
			c.local.set(name, args[name])
		}
	default:
		err = fmt.Errorf("this quorate does not know the apiVersion %q", c.APIVersion)
	}
	return c, errors.Join(err, c.rest.get("imageRepository", &c.local.repository), c.rest.get("imageTag", &c.local.tag))
}

func (c *clusterConfiguration) text() (string, error) {
	var args any = c.local.args
	if c.APIVersion == kubeadmV1beta3 {
		byName := map[string]string{}
		for _, arg := range c.local.args {
			byName[arg.Name] = arg.Value
		}
		args = byName
	}
	if err := errors.Join(
		c.rest.put("extraArgs", args, len(c.local.args) > 0),
		c.rest.put("imageRepository", c.local.repository, c.local.repository != ""),
		c.rest.put("imageTag", c.local.tag, c.local.tag != ""),
		c.etcd.put("local", c.rest, len(c.rest) > 0),
		c.top.put("etcd", c.etcd, len(c.etcd) > 0),
	); err != nil {
		return "", err
	}
	text, err := yaml.Marshal(c.top)
	return string(text), err
}

func (o rawObject) get(name string, into any) error {
	if o[name] == nil {
		return nil
	}
	if err := json.Unmarshal(o[name], into); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (o *rawObject) put(name string, value any, present bool) (err error) {
	if *o == nil {
		*o = rawObject{}
	}
	if delete(*o, name); present {
		(*o)[name], err = json.Marshal(value)
	}
	return err
}

func (l *localEtcd) clone() localEtcd { return localEtcd{l.repository, l.tag, slices.Clone(l.args)} }

// get returns the value that etcd would take, which is the last.
func (l *localEtcd) get(name string) (value string, found bool) {
	for _, arg := range l.args {
		if arg.Name == name {
			value, found = arg.Value, true
		}
	}
	return value, found
}

func (l *localEtcd) set(name, value string) {
	if old, found := l.get(name); !found || old != value {
		l.unset(name)
		l.args = append(l.args, kubeadmArg{name, value})
	}
}

func (l *localEtcd) unset(name string) {
	l.args = slices.DeleteFunc(l.args, func(arg kubeadmArg) bool { return arg.Name == name })
}
