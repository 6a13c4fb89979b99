package adopt

import (
	"context"
	"strings"
	"testing"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/etcd/etcdflags"
	"quorate.dev/quorate/internal/spec"
	"quorate.dev/quorate/internal/sys/foreign"
)

func TestWhatAnotherToolsManifestChanges(t *testing.T) {
	const (
		old = "etcd:3.5.21 --experimental-initial-corrupt-check=true --experimental-watch-progress-notify-interval="
		now = "etcd:3.6.5 --feature-gates=InitialCorruptCheck=true --watch-progress-notify-interval="
	)
	parse := func(line string) v1alpha1.EtcdConfig {
		words := strings.Split(line, " ")
		config, err := configOf(foreign.ParseArgs(words[1:]), strings.Clone)
		if err != nil {
			t.Fatal(err)
		}
		config.Image = words[0]
		return config
	}
	check := func(_ context.Context, c v1alpha1.EtcdConfig) (cluster.Version, error) {
		tag, _, _ := strings.Cut(c.Image[strings.IndexByte(c.Image, ':')+1:], "@")
		version, err := cluster.ParseVersion(tag)
		if err == nil {
			_, err = etcdflags.For(c, version)
		}
		return version, err
	}
	for name, c := range map[string]struct{ target, before, after, want string }{
		"a renamed flag keeps the cluster's value": {old + "9s", old + "5s", now + "5s", strings.Replace(old, "3.5.21", "3.6.5", 1) + "9s"},
		"a renamed flag that was also changed":     {old + "9s", old + "5s", now + "7s", strings.Replace(old, "3.5.21", "3.6.5", 1) + "7s"},
		"the next node changes nothing":            {now + "9s", old + "5s", now + "5s", now + "9s"},
		"a joiner brings only its image":           {"etcd:3.5.21 --a=1", " --b=2", "etcd:3.6.5 --b=2", "etcd:3.6.5 --a=1"},
		"flags come and go":                        {"etcd:3.6.5 --a=1 --b=1", "etcd:3.6.5 --a=1", "etcd:3.6.5 --c=1", "etcd:3.6.5 --b=1 --c=1"},
		"a flag goes under its older name":         {"etcd:3.6.5 --experimental-memory-mlock=true", "etcd:3.6.5 --experimental-memory-mlock=true", "etcd:3.6.5", "etcd:3.6.5"},
		"a quota that is left out stays":           {"etcd:3.6.5 --quota-backend-bytes=8", "etcd:3.6.5 --quota-backend-bytes=8", "etcd:3.6.5", "etcd:3.6.5 --quota-backend-bytes=8"},
		"a new quota":                              {"etcd:3.6.5", "etcd:3.6.5", "etcd:3.6.5 --quota-backend-bytes=8", "etcd:3.6.5 --quota-backend-bytes=8"},
		"an older etcd is not taken":               {"etcd:3.6.17", "etcd:3.6.17", "etcd:3.6.5 --a=1", "etcd:3.6.17 --a=1"},
		"a mirror is":                              {"etcd:3.6.5", "etcd:3.6.5", "mirror/etcd:3.6.5", "mirror/etcd:3.6.5"},
		"a digest stays":                           {"etcd:3.6.17@sha256:0", "etcd:3.6.5", "etcd:3.6.17", "etcd:3.6.17@sha256:0"},
	} {
		target := &cluster.Revision{Config: parse(c.target)}
		target.Version, _ = check(t.Context(), target.Config)
		want := parse(c.want)
		wantVersion, _ := check(t.Context(), want)
		got, version, err := imported(t.Context(), target, parse(c.before), parse(c.after), check)
		if diff := spec.Diff(v1alpha1.Spec{Etcd: want}, v1alpha1.Spec{Etcd: got}); err != nil || len(diff) > 0 || version != wantVersion {
			t.Errorf("%s: got etcd %s, %v, and differences %v", name, version, err, diff)
		}
	}
}
