package operator

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/etcd/etcdflags"
)

const quotaFlag = "quota-backend-bytes"

// kubeadmBase is what the cluster ran when kubeadm-config was last looked at. Only what
// has changed since is written there, so that another's edit stands.
type kubeadmBase struct {
	Flags map[string]string `json:"flags,omitempty"`
	Image string            `json:"image,omitempty"`
	Pin   *imagePin         `json:"pin,omitempty"`
}

// imagePin is an imageTag that is the operator's to move and to remove.
type imagePin struct {
	Tag string `json:"tag"`
	// Kubernetes is the version at the time, and Repository the imageRepository before.
	Kubernetes string `json:"kubernetes"`
	Repository string `json:"repository,omitempty"`
}

// reconcileKubeadm edits the document, and returns the next base. It follows the last
// revision that every member has run, so that no joiner starts with one that fails.
func reconcileKubeadm(doc *clusterConfiguration, base *kubeadmBase, record *cluster.Record) (kubeadmBase, error) {
	good := record.Good()
	flags, err := lastingFlags(good)
	if err != nil {
		return kubeadmBase{}, err
	}
	least, usual := max(good.Config.QuotaBytes(), record.Revision(record.Target).Config.QuotaBytes()), v1alpha1.EtcdConfig{}.QuotaBytes()
	if delete(flags, quotaFlag); least != usual {
		flags[quotaFlag] = strconv.FormatInt(least, 10)
	}
	carryFlags(&doc.local, base, flags)
	// One member over its quota stops the writes of all, so no edit may lower it.
	text, _ := doc.local.get(quotaFlag)
	quota, _ := strconv.ParseInt(text, 0, 64) // Zero is the usual, and less is no limit.
	if quota >= 0 && cmp.Or(quota, usual) < least {
		doc.local.set(quotaFlag, strconv.FormatInt(least, 10))
	}
	return kubeadmBase{Flags: flags, Image: good.Config.Image, Pin: carryImage(doc, base, record)}, nil
}

// kubeadmDefaults are the flags that kubeadm sets by itself.
var kubeadmDefaults = map[string]string{"snapshot-count": "10000", "watch-progress-notify-interval": "5s"}

// lastingFlags returns the flags that are safe in any manifest that kubeadm writes. After
// an upgrade it passes them to the next series of etcd, which must not refuse them.
func lastingFlags(r *cluster.Revision) (map[string]string, error) {
	args, err := etcdflags.For(r.Config, r.Version)
	flags := map[string]string{}
	for _, arg := range args {
		switch name, value, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "="); {
		case strings.HasPrefix(name, "experimental-"), name == "feature-gates", name == "enable-v2", name == "v2-deprecation":
		case strings.ContainsAny(value, "/$"): // kubeadm's pod may lack the file, and the kubelet expands variables.
		case etcdflags.Owned(name) && etcdflags.Field(name) == "", value == kubeadmDefaults[name]:
		default:
			flags[name] = value
		}
	}
	return flags, err
}

func carryFlags(local *localEtcd, base *kubeadmBase, flags map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		_, present := local.get(name)
		// etcd refuses a flag that is given under both of its names.
		_, older := local.get("experimental-" + name)
		if !older && (base == nil && !present || base != nil && base.Flags[name] != flags[name]) {
			local.set(name, flags[name])
		}
	}
	for name := range cmp.Or(base, new(kubeadmBase)).Flags {
		if flags[name] == "" {
			local.unset(name)
		}
	}
}

// carryImage pins an image that was chosen through quorate, and returns the pin that stands.
func carryImage(doc *clusterConfiguration, base *kubeadmBase, record *cluster.Record) *imagePin {
	local, good := &doc.local, record.Good()
	var pin *imagePin
	if base != nil && base.Pin != nil && base.Pin.Tag == local.tag {
		pin = base.Pin
	}
	unpin := func() {
		if pin != nil {
			local.repository, local.tag, pin = pin.Repository, "", nil
		}
	}
	repository, tag := kubeadmImage(good.Config.Image)
	due := base == nil && (local.tag == "" || local.tag == tag) || base != nil && base.Image != good.Config.Image
	if due && (pin != nil || chosen(record)) {
		if unpin(); tag != "" {
			pin = &imagePin{Tag: tag, Kubernetes: doc.KubernetesVersion, Repository: local.repository}
			if local.tag = tag; repository != cmp.Or(local.repository, doc.ImageRepository) {
				local.repository = repository
			}
		}
	}
	// Until Kubernetes moves on, even an older series is what somebody asked for.
	if pin != nil && pin.Kubernetes != doc.KubernetesVersion && record.Revision(record.Target).Version.Series().Compare(seriesOf(doc.KubernetesVersion)) < 0 {
		unpin()
	}
	return pin
}

// kubeadmImage splits an image as kubeadm would put it together, or returns nothing if it cannot.
func kubeadmImage(image string) (repository, tag string) {
	image, _, _ = strings.Cut(image, "@")
	repository, tag, _ = strings.Cut(image, "/etcd:")
	if _, err := version.ParseSemantic(strings.Replace(tag, "_", "+", 1)); err != nil {
		return "", ""
	}
	return repository, tag
}

// chosen reports whether the image that runs came through quorate, and not from kubeadm.
func chosen(record *cluster.Record) bool {
	good := record.Good()
	first := good
	for i, r := range slices.Backward(record.Revisions) {
		if r.Number >= good.Number || r.Failed != nil {
			continue
		}
		if r.Config.Image != good.Config.Image {
			return !first.Imported()
		}
		first = &record.Revisions[i]
	}
	return false // It was adopted, or the revision that brought it is forgotten.
}

// seriesOf returns the series of etcd that kubeadm installs with a version of Kubernetes.
func seriesOf(kubernetes string) cluster.Version {
	switch v, err := version.ParseGeneric(kubernetes); {
	case err != nil:
		return cluster.Version{}
	case v.Minor() <= 33:
		return cluster.Version{Major: 3, Minor: 5}
	case v.Minor() <= 36:
		return cluster.Version{Major: 3, Minor: 6}
	}
	return cluster.Version{Major: 3, Minor: 7}
}
