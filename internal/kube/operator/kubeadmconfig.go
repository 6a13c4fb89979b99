package operator

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"reflect"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/sys/store"
)

const (
	clusterConfigurationKey = "ClusterConfiguration"
	// kubeadmBaseAnnotation holds a kubeadmBase.
	kubeadmBaseAnnotation = "quorate.dev/last-synced-etcd"
)

// keepKubeadmConfig keeps etcd's settings in kubeadm-config, from which kubeadm writes
// the manifest of a node that it joins or upgrades. The job has a cache of its own, so
// that the others go on if it may not read that ConfigMap.
func (b *bridge) keepKubeadmConfig(ctx context.Context) {
	key := client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: manifests.KubeadmConfig}
	watched, err := cache.New(b.kube.config, cache.Options{
		Scheme: b.kube.Scheme(), Mapper: b.kube.RESTMapper(),
		DefaultNamespaces: map[string]cache.Config{key.Namespace: {FieldSelector: fields.OneTermEqualSelector("metadata.name", key.Name)}},
	})
	if err != nil {
		slog.Error("cannot watch kubeadm-config", "cause", err)
		return
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { _ = watched.Start(ctx) }) // It fails only if it is started twice.
	watched.WaitForCacheSync(ctx)

	var soundVersion string
	var soundAt cluster.Position
	hold := releaseHold{dir: b.Dir}
	defer hold.end()
	b.repeat(ctx, job{"keep kubeadm-config true", passTimeout, func(ctx context.Context) error {
		var config corev1.ConfigMap
		if err := watched.Get(ctx, key, &config); err != nil {
			return client.IgnoreNotFound(err)
		}
		known := b.known.Load()
		if known == nil {
			return nil
		}
		hold.follow(&config, known.record)
		if config.ResourceVersion == soundVersion && known.record.Position() == soundAt {
			return nil
		}
		changed, err := editKubeadmConfig(&config, known.record)
		if err != nil {
			return err
		}
		if !changed {
			soundVersion, soundAt = config.ResourceVersion, known.record.Position()
			return nil
		}
		slog.Info("updating kubeadm-config")
		return b.kube.Update(ctx, &config)
	}})
}

// releaseHold keeps this node's agent from a release that would stop the API with the annotation
// still there. The operator may be uninstalled the moment that the API is back.
type releaseHold struct {
	dir  store.Dir
	lock store.Lock
}

// follow holds from before a release is asked for, since the agent hears of that first.
func (h *releaseHold) follow(config *corev1.ConfigMap, record *cluster.Record) {
	if record.Releasing != "" && !metav1.HasAnnotation(config.ObjectMeta, kubeadmBaseAnnotation) {
		h.end()
	} else if h.lock == nil {
		h.lock, _ = store.OS.Lock(h.dir.OperatorLock()) // The next pass tries again.
	}
}

func (h *releaseHold) end() {
	if h.lock != nil {
		_ = h.lock.Close()
		h.lock = nil
	}
}

// leaveKubeadmConfig removes the annotation once after a release, on every node, in case
// no operator was elected, or none could reach the API, while the release went on.
func (o *operator) leaveKubeadmConfig(ctx context.Context) {
	var left bool
	o.repeat(ctx, job{"remove its annotation from kubeadm-config", passTimeout, func(ctx context.Context) error {
		etcd, err := resource(ctx, o.kube)
		if err != nil {
			return err
		}
		if released := o.released(etcd); !released || left {
			left = released
			return nil
		}
		var list corev1.ConfigMapList
		err = o.kube.live.List(ctx, &list, client.InNamespace(metav1.NamespaceSystem), client.MatchingFields{"metadata.name": manifests.KubeadmConfig})
		if err == nil && len(list.Items) > 0 && dropKubeadmBase(&list.Items[0]) {
			err = o.kube.Update(ctx, &list.Items[0])
		}
		left = err == nil
		return err
	}})
}

func dropKubeadmBase(config *corev1.ConfigMap) bool {
	_, found := config.Annotations[kubeadmBaseAnnotation]
	delete(config.Annotations, kubeadmBaseAnnotation)
	return found
}

// editKubeadmConfig brings the ConfigMap in line with the record, and reports whether that changed it.
func editKubeadmConfig(config *corev1.ConfigMap, record *cluster.Record) (bool, error) {
	noted, kept := config.Annotations[kubeadmBaseAnnotation]
	// The operator may be uninstalled the moment that a release ends, so it lets go before.
	leaving := record.Releasing != "" && record.Revision(record.Target).Complete
	if record.Spec.Paused || !record.Good().Complete || leaving && !kept {
		return false, nil
	}
	var base *kubeadmBase
	if json.Unmarshal([]byte(noted), &base) != nil {
		base = nil // As at the first time, nothing of another's is then overwritten.
	}
	doc, err := parseClusterConfiguration(config.Data[clusterConfigurationKey])
	if err != nil {
		return false, fmt.Errorf("its %s cannot be read: %w", clusterConfigurationKey, err)
	}
	if doc == nil {
		return false, nil
	}
	local := doc.local.clone()
	next, err := reconcileKubeadm(doc, base, record)
	if err != nil {
		return false, err
	}
	changed := !reflect.DeepEqual(local, doc.local)
	if changed {
		if config.Data[clusterConfigurationKey], err = doc.text(); err != nil {
			return false, err
		}
	}
	if leaving {
		return dropKubeadmBase(config), nil
	}
	text, err := json.Marshal(next)
	metav1.SetMetaDataAnnotation(&config.ObjectMeta, kubeadmBaseAnnotation, string(text))
	return changed || noted != string(text), err
}
