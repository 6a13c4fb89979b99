package operator

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/rpc"
)

// After a total loss the resource comes back with the data, and no agent does. An
// operator never adopts for a resource that has stood for a cluster, since that cluster's
// agents may only be away. So the restore, which a person asked for, makes it a new one.

// AdoptAgain is the command by which a person does the same.
const AdoptAgain = "kubectl annotate etcd cluster " + baseAnnotation + "-"

// restoredBase is the base of such a resource, until adoption replaces it.
type restoredBase struct {
	base
	// AwaitedNodes puts adoption off. With fewer than three members it stops the
	// API, which `kubeadm join` needs.
	AwaitedNodes int `json:"awaitedNodes"`
}

// RestoredResource takes the Etcd resource as it is stored, and returns it as one
// that is adopted once the control plane has so many nodes.
func RestoredResource(stored []byte, nodes int) ([]byte, error) {
	var old v1alpha1.Etcd
	if err := json.Unmarshal(stored, &old); err != nil {
		return nil, err
	}
	var patch struct {
		Metadata struct {
			Annotations map[string]string `json:"annotations"`
		} `json:"metadata"`
		Status v1alpha1.Status `json:"status"`
	}
	note, err1 := json.Marshal(restoredBase{base{Epoch: 1}, nodes})
	patch.Metadata.Annotations = map[string]string{baseAnnotation: string(note)}
	// The old conditions would say that all is well. The old epoch tells which operations were brought back.
	patch.Status = v1alpha1.Status{ClusterID: old.Status.ClusterID, Epoch: old.Status.Epoch, Next: "the cluster was restored, and no operator runs yet"}
	edits, err2 := json.Marshal(patch)
	blank, err3 := jsonpatch.MergePatch(stored, []byte(`{"status":null}`))
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	return jsonpatch.MergePatch(blank, edits)
}

// awaitNodes returns an error while a restored resource lacks control-plane nodes.
func awaitNodes(etcd *v1alpha1.Etcd, nodes int) error {
	var b restoredBase
	if json.Unmarshal([]byte(etcd.Annotations[baseAnnotation]), &b) == nil && nodes < b.AwaitedNodes {
		return rpc.TryAgain(fmt.Errorf("the restored control plane has %d of %d nodes; join the others or, to adopt with fewer, run `%s`", nodes, b.AwaitedNodes, AdoptAgain))
	}
	return nil
}

// noAgentKnows is the status of an adopted resource whose operator has an agent in no cluster.
const noAgentKnows = "the operator's agent belongs to no cluster yet; if every control-plane node was lost and etcd restored by hand, run `" + AdoptAgain + "`"

// RestoreKubeadmConfig has kubeadm start the very etcd that the lost cluster ran, whichever
// is its own default. series is the oldest that can run on the data.
func RestoreKubeadmConfig(config *corev1.ConfigMap, record *cluster.Record, series cluster.Version) error {
	record = record.Clone()
	record.Spec.Paused, record.Releasing = false, ""
	// An upgrade may have changed the data before it was recorded as complete.
	if good := record.Good(); !good.Complete || good.Version.Series().Compare(series) < 0 {
		record.Revision(record.Target).Complete = true
	}
	if _, err := editKubeadmConfig(config, record); err != nil {
		return err
	}
	doc, err := parseClusterConfiguration(config.Data[clusterConfigurationKey])
	if err != nil || doc == nil {
		return err
	}
	repository, tag := kubeadmImage(record.Good().Config.Image)
	if tag == "" || tag == doc.local.tag && repository == cmp.Or(doc.local.repository, doc.ImageRepository) {
		return nil
	}
	var noted kubeadmBase
	if err := json.Unmarshal([]byte(config.Annotations[kubeadmBaseAnnotation]), &noted); err != nil {
		return err
	}
	// As the operator's own pin, it does not hold etcd back when Kubernetes moves on.
	noted.Pin = &imagePin{Tag: tag, Kubernetes: doc.KubernetesVersion, Repository: doc.local.repository}
	if doc.local.tag = tag; repository != cmp.Or(doc.local.repository, doc.ImageRepository) {
		doc.local.repository = repository
	}
	note, err := json.Marshal(noted)
	if err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&config.ObjectMeta, kubeadmBaseAnnotation, string(note))
	config.Data[clusterConfigurationKey], err = doc.text()
	return err
}
