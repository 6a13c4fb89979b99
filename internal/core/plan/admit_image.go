package plan

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"quorate.dev/quorate/internal/core/cluster"
)

// checkDowngrade refuses an older etcd that the spec does not name in allowed. A
// target that no member has begun may still be taken back.
func (v *view) checkDowngrade(to cluster.Version, allowed string) error {
	series := fmt.Sprintf("%d.%d", to.Major, to.Minor)
	newer := slices.DeleteFunc(v.reachedVersions(), func(w cluster.Version) bool { return w.Compare(to) <= 0 })
	if to.Compare(v.target().Version) >= 0 || len(newer) == 0 || allowed == series || allowed == to.String() {
		return nil
	}
	return fmt.Errorf("etcd %s runs, and the resource asks for the older %s; mend spec.etcd.image, or to downgrade set spec.kubernetes.allowDowngradeTo to %q",
		slices.MaxFunc(newer, cluster.Version.Compare), to, to.String())
}

// checkImage refuses a new image in whose name kubeadm could not read a version.
func (v *view) checkImage(image string) error {
	if image == v.target().Config.Image {
		return nil
	}
	name, _, _ := strings.Cut(image, "@")
	_, tag, _ := strings.Cut(path.Base(name), ":")
	// A tag cannot hold the + of a version's build, so _ stands for it.
	if _, err := version.ParseSemantic(strings.Replace(tag, "_", "+", 1)); err != nil {
		return fmt.Errorf("spec.etcd.image needs etcd's version as its tag, as in etcd:3.6.5-0, or `kubeadm upgrade` fails; a digest may follow the tag, but %q has no such tag", image)
	}
	return nil
}
