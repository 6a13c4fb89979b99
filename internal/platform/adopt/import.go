package adopt

import (
	"context"
	"maps"
	"strings"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/plan"
	"quorate.dev/quorate/internal/etcd/etcdflags"
	"quorate.dev/quorate/internal/sys/foreign"
)

// imported returns what becomes of the target when another tool's manifest goes
// from before to after. check returns the etcd that a configuration would run.
func imported(ctx context.Context, target *cluster.Revision, before, after v1alpha1.EtcdConfig,
	check func(context.Context, v1alpha1.EtcdConfig) (cluster.Version, error),
) (v1alpha1.EtcdConfig, cluster.Version, error) {
	config := mergeSettings(target, before, after)
	// kubeadm can name an image only by its tag, so a digest is not its to drop.
	if before.Image != after.Image && !strings.HasPrefix(config.Image, after.Image+"@") {
		version, err := check(ctx, v1alpha1.EtcdConfig{Image: after.Image})
		if err != nil {
			return config, version, err
		}
		// An older etcd is only the default of a kubeadm that knows no better.
		if version.Compare(target.Version) >= 0 {
			config.Image = after.Image
		}
	}
	version, err := check(ctx, config)
	return config, version, err
}

// mergeSettings makes to the target's settings the changes that lie between before and
// after. So what was set through quorate survives a tool that rewrites all that it knows.
func mergeSettings(target *cluster.Revision, before, after v1alpha1.EtcdConfig) v1alpha1.EtcdConfig {
	config := plan.Overlay(target.Config, v1alpha1.EtcdConfig{})
	// A quota that is merely left out could be too small for the database.
	if after.Quota != nil && before.QuotaBytes() != after.QuotaBytes() {
		config.Quota = after.Quota
	}
	if before.HeartbeatOrDefault() != after.HeartbeatOrDefault() {
		config.Heartbeat = after.Heartbeat
	}
	if before.ElectionTimeoutOrDefault() != after.ElectionTimeoutOrDefault() {
		config.ElectionTimeout = after.ElectionTimeout
	}

	// kubeadm renames its flags for a new etcd, which changes no setting.
	own, old, now := spelled(config, target.Version), spelled(before, target.Version), spelled(after, target.Version)
	flags := maps.Clone(own)
	maps.DeleteFunc(flags, func(flag, _ string) bool { return old[flag] != "" && now[flag] == "" })
	for flag, value := range now {
		if old[flag] != value {
			flags[flag] = value
		}
	}
	if !maps.Equal(flags, own) {
		config.ExtraArgs = flags
	}
	return config
}

// spelled returns the extra flags as a version of etcd names them, or as they are if it has no such names.
func spelled(c v1alpha1.EtcdConfig, v cluster.Version) foreign.Settings {
	flags := foreign.Settings{}
	if args, err := etcdflags.For(v1alpha1.EtcdConfig{ExtraArgs: c.ExtraArgs}, v); err == nil {
		maps.Copy(flags, foreign.ParseArgs(args))
	} else {
		maps.Copy(flags, c.ExtraArgs)
	}
	maps.DeleteFunc(flags, func(flag, _ string) bool { return etcdflags.Owned(flag) })
	return flags
}
