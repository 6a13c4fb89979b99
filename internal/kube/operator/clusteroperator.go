package operator

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/kube/manifests"
)

// clusterOperatorPeriod is how often to look at an object that cannot be watched, since its CRD may not exist.
const clusterOperatorPeriod = 10 * time.Second

var clusterOperatorKind = schema.GroupVersionKind{Group: "config.openshift.io", Version: "v1", Kind: "ClusterOperator"}

// The two reasons why none is published although the spec asks for it.
var (
	errNoClusterOperators = errors.New("spec.kubernetes.clusterOperator is set, but the CRD clusteroperators.config.openshift.io does not exist")
	errForeignOperator    = errors.New("spec.kubernetes.clusterOperator is set, but the ClusterOperator etcd is another operator's, and is left alone")
)

// clusterOperator is the part of OpenShift's type that quorate fills.
type clusterOperator struct {
	Status struct {
		// Conditions have no observedGeneration there.
		Conditions     []metav1.Condition `json:"conditions,omitempty"`
		Versions       []operandVersion   `json:"versions,omitempty"`
		RelatedObjects []relatedObject    `json:"relatedObjects,omitempty"`
	} `json:"status"`
}

type operandVersion struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

type relatedObject struct {
	Group     string `json:"group"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// clusterOperatorPublisher copies the resource's status to the ClusterOperator etcd.
type clusterOperatorPublisher struct {
	*bridge

	// seen is the version of the resource that was last published, and at when.
	seen string
	at   time.Time
}

func (p *clusterOperatorPublisher) sync(ctx context.Context) error {
	etcd, err := resource(ctx, p.kube)
	if err != nil || etcd == nil {
		return err
	}
	wanted := etcd.Spec.Kubernetes.ClusterOperator && !p.released(etcd)
	if etcd.ResourceVersion == p.seen && (!wanted || time.Since(p.at) < clusterOperatorPeriod) {
		return nil
	}
	var warning *v1alpha1.Problem
	if err := p.publish(ctx, etcd, wanted); errors.Is(err, errNoClusterOperators) || errors.Is(err, errForeignOperator) {
		warning = &v1alpha1.Problem{Reason: "NoClusterOperator", Message: err.Error()}
	} else if err != nil {
		return err
	}
	p.unpublished.Store(warning)
	p.seen, p.at = etcd.ResourceVersion, time.Now()
	return nil
}

func (p *clusterOperatorPublisher) publish(ctx context.Context, etcd *v1alpha1.Etcd, wanted bool) error {
	object := new(unstructured.Unstructured)
	object.SetGroupVersionKind(clusterOperatorKind)
	err := p.kube.live.Get(ctx, client.ObjectKey{Name: manifests.ClusterOperator}, object)
	own := err == nil && object.GetLabels()[manifests.ComponentLabel] == "published"
	switch {
	case !wanted && own:
		return client.IgnoreNotFound(p.kube.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}))
	case !wanted:
		return client.IgnoreNotFound(err)
	case apierrors.IsNotFound(err):
		object.SetName(manifests.ClusterOperator)
		object.SetLabels(manifests.Labels("published"))
		object.SetOwnerReferences(ownedBy(etcd))
		object.Object["spec"] = map[string]any{}
		if err = p.kube.Create(ctx, object); apierrors.IsNotFound(err) {
			return errNoClusterOperators
		}
	case err == nil && !own:
		return errForeignOperator
	}
	var was clusterOperator
	if err := errors.Join(err, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &was)); err != nil {
		return err
	}
	is := clusterOperatorOf(etcd.Status, was)
	if equality.Semantic.DeepEqual(was, is) {
		return nil
	}
	if object.Object["status"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&is.Status); err != nil {
		return err
	}
	return p.kube.Status().Update(ctx, object)
}

// clusterOperatorOf keeps a version as it was until every node runs the next one,
// which is how OpenShift tells that an upgrade is over.
func clusterOperatorOf(status v1alpha1.Status, was clusterOperator) (is clusterOperator) {
	for _, kind := range []string{v1alpha1.Available, v1alpha1.Progressing, v1alpha1.Degraded, v1alpha1.Upgradeable} {
		if c := meta.FindStatusCondition(status.Conditions, kind); c != nil {
			is.Status.Conditions = append(is.Status.Conditions, metav1.Condition{Type: kind, Status: c.Status, Reason: c.Reason, Message: c.Message, LastTransitionTime: c.LastTransitionTime})
		}
	}
	var agents, members []string
	for _, m := range status.Members {
		if agents = append(agents, m.AgentVersion); m.Role != v1alpha1.Spare {
			members = append(members, m.Version)
		}
	}
	note := func(name string, running []string) {
		if running = slices.Compact(running); len(running) == 1 && running[0] != "" {
			is.Status.Versions = append(is.Status.Versions, operandVersion{name, running[0]})
		} else if i := slices.IndexFunc(was.Status.Versions, func(v operandVersion) bool { return v.Name == name }); i >= 0 {
			is.Status.Versions = append(is.Status.Versions, was.Status.Versions[i])
		}
	}
	note("operator", agents)
	note("etcd", members)
	is.Status.RelatedObjects = []relatedObject{
		{Group: v1alpha1.GroupVersion.Group, Resource: "etcds", Name: v1alpha1.Name},
		{Group: v1alpha1.GroupVersion.Group, Resource: "etcdoperations"},
		{Resource: "namespaces", Name: manifests.Namespace},
	}
	for _, m := range status.Members {
		is.Status.RelatedObjects = append(is.Status.RelatedObjects,
			relatedObject{Resource: "pods", Namespace: metav1.NamespaceSystem, Name: "etcd-" + m.Name},
			relatedObject{Resource: "pods", Namespace: metav1.NamespaceSystem, Name: "quorate-agent-" + m.Name})
	}
	return is
}
