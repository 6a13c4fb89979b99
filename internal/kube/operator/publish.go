package operator

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/pki"
	"quorate.dev/quorate/internal/rpc"
)

const (
	endpointsName = manifests.Endpoints
	// clientUser is the name in the published certificate.
	clientUser = "quorate-etcd-client"
)

// publisher keeps the published objects as the record has them. It compares
// them with what they should be, and takes nothing from them. They have no
// owner: consumers go on needing them when the resource is deleted.
type publisher struct {
	*bridge

	// client is the published certificate, issued under a generation of trust.
	client map[string][]byte
	trust  int64
	renew  time.Time
}

func (p *publisher) sync(ctx context.Context) error {
	known := p.known.Load()
	if known == nil {
		return p.withdraw(ctx)
	}
	record := known.record
	return errors.Join(
		p.configMap(ctx, endpointsName, endpoints(record)),
		p.configMap(ctx, manifests.CABundle, map[string]string{"ca.crt": string(pki.TrustBundle(record.Trust))}),
		p.metricsService(ctx, record),
		p.clientSecret(ctx, record),
	)
}

// withdraw deletes what was published, once etcd is released and nothing keeps it true.
func (p *publisher) withdraw(ctx context.Context) error {
	etcd, err := resource(ctx, p.kube)
	if err != nil || !p.released(etcd) {
		return err
	}
	p.client = nil
	return errors.Join(
		p.drop(ctx, &corev1.Secret{ObjectMeta: ours(manifests.ClientSecret)}),
		p.drop(ctx, &corev1.ConfigMap{ObjectMeta: ours(endpointsName)}),
		p.drop(ctx, &corev1.ConfigMap{ObjectMeta: ours(manifests.CABundle)}),
		p.drop(ctx, &corev1.Service{ObjectMeta: ours(manifests.MetricsService)}),
	)
}

// endpoints maps each voter's member ID to its address.
func endpoints(record *cluster.Record) map[string]string {
	voters := map[string]string{}
	for _, n := range record.Nodes {
		if n.Votes() && n.Removing == "" {
			voters[n.Member.String()] = n.Address.Host
		}
	}
	return voters
}

func (p *publisher) configMap(ctx context.Context, name string, data map[string]string) error {
	if len(data) == 0 {
		return nil
	}
	object := &corev1.ConfigMap{ObjectMeta: ours(name)}
	return p.keep(ctx, object, "published", func() { object.Data, object.BinaryData, object.Immutable = data, nil, nil })
}

// metricsService selects the operator's pods, which share their nodes' addresses
// with the agents. Kubernetes itself then keeps the endpoints.
func (p *publisher) metricsService(ctx context.Context, record *cluster.Record) error {
	port := record.Nodes[0].Address.MetricsPort()
	service := &corev1.Service{ObjectMeta: ours(manifests.MetricsService)}
	return p.keep(ctx, service, "metrics", func() {
		s := &service.Spec
		s.Type, s.ClusterIP, s.ExternalName, s.ExternalIPs = corev1.ServiceTypeClusterIP, corev1.ClusterIPNone, "", nil
		s.Selector, s.PublishNotReadyAddresses = manifests.Labels("operator"), true
		s.Ports = []corev1.ServicePort{{Name: "metrics", Protocol: corev1.ProtocolTCP, Port: port, TargetPort: intstr.FromInt32(port)}}
	})
}

func (p *publisher) clientSecret(ctx context.Context, record *cluster.Record) error {
	secret := &corev1.Secret{ObjectMeta: ours(manifests.ClientSecret)}
	if !record.Spec.Kubernetes.ClientSecret {
		p.client = nil
		return p.drop(ctx, secret)
	}
	var unrenewed error
	if p.client == nil || p.trust != record.Trust.Generation || time.Now().After(p.renew) {
		if unrenewed = p.issue(ctx, record); p.client == nil {
			return unrenewed
		}
	}
	return errors.Join(unrenewed, p.keep(ctx, secret, "published", func() {
		secret.Type, secret.Data, secret.Immutable = corev1.SecretTypeTLS, p.client, nil
	}))
}

func (p *publisher) issue(ctx context.Context, record *cluster.Record) error {
	lifetime := record.Spec.Certificates.LifetimeOrDefault()
	bundle, err := rpc.IssueCertificate.Do(ctx, p.agent, rpc.IssueRequest{Name: clientUser, Lifetime: lifetime})
	if err != nil {
		return err
	}
	p.client = map[string][]byte{"ca.crt": bundle.CA, corev1.TLSCertKey: bundle.Cert, corev1.TLSPrivateKeyKey: bundle.Key}
	p.trust, p.renew = record.Trust.Generation, time.Now().Add(lifetime/2)
	return nil
}

func ours(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: manifests.Namespace, Name: name}
}

// keep makes an object exist, as fill leaves it.
func (o *operator) keep(ctx context.Context, object client.Object, component string, fill func()) error {
	_, err := controllerutil.CreateOrUpdate(ctx, o.kube, object, func() error {
		object.SetLabels(labels.Merge(object.GetLabels(), manifests.Labels(component)))
		fill()
		return nil
	})
	// An edit that cannot be undone in place: the next pass creates it anew.
	if apierrors.IsInvalid(err) && object.GetUID() != "" {
		return o.kube.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())})
	}
	return err
}

// drop deletes an object, if the operator made it.
func (o *operator) drop(ctx context.Context, object client.Object) error {
	err := o.kube.Get(ctx, client.ObjectKeyFromObject(object), object)
	if err == nil && object.GetLabels()[manifests.ComponentLabel] != "" {
		err = o.kube.Delete(ctx, object)
	}
	return client.IgnoreNotFound(err)
}
