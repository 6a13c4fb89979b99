package plugin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/remote"
	"quorate.dev/quorate/internal/sys/version"
)

// requestTimeout bounds a request, unless --request-timeout does.
const requestTimeout = 30 * time.Second

// kube is the connection to the API server. It knows no kinds, which keeps the program small.
type kube struct{ *rest.RESTClient }

func (a *app) connect() (kube, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(a.loading, &a.overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("no kubeconfig names a cluster; set KUBECONFIG, or pass --kubeconfig")
	}
	if err != nil {
		return kube{}, err
	}
	core, scheme := schema.GroupVersion{Version: "v1"}, runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, core)
	config.GroupVersion, config.APIPath, config.NegotiatedSerializer = &core, "/api", serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent, config.QPS, config.WarningHandler = "kubectl-quorate/"+version.String(), -1, rest.NoWarnings{}
	config.Timeout = cmp.Or(config.Timeout, requestTimeout)
	client, err := rest.RESTClientFor(config)
	return kube{client}, err
}

func fetch[T any](ctx context.Context, r *rest.Request) (reply T, err error) {
	result := r.Do(ctx)
	if err := result.Error(); err != nil {
		return reply, err
	}
	body, _ := result.Raw() // Its error is the one above.
	return reply, json.Unmarshal(body, &reply)
}

func send[T, Body any](ctx context.Context, r *rest.Request, body Body) (reply T, err error) {
	text, err := json.Marshal(body)
	if err != nil {
		return reply, err
	}
	return fetch[T](ctx, r.SetHeader("Content-Type", "application/json").Body(text))
}

// silent reports whether the API server gave no answer at all.
func silent(err error) bool {
	_, ok := errors.AsType[*url.Error](err)
	return ok
}

// refused reports whether asking again would be of no use.
func refused(err error) bool {
	return apierrors.IsBadRequest(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsUnauthorized(err)
}

var errNoResource = errors.New("there is no Etcd resource, so quorate has not adopted this cluster, or is not installed")

func (k kube) etcd(ctx context.Context) (v1alpha1.Etcd, error) {
	etcd, err := fetch[v1alpha1.Etcd](ctx, k.Get().AbsPath("/apis", v1alpha1.APIVersion, "etcds", v1alpha1.Name))
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("%w: %w", errNoResource, err)
	}
	return etcd, err
}

// nodesOf returns the members' names, the best to run a command on first. The order is
// stable, because a node lists only its own operations.
func nodesOf(etcd v1alpha1.Etcd) []string {
	rank := func(m v1alpha1.MemberStatus) int {
		switch {
		case m.AgentVersion == "":
			return 3
		case m.Health != v1alpha1.Healthy:
			return 2
		case m.Arbiter:
			return 1
		}
		return 0
	}
	members := etcd.Status.Members
	slices.SortFunc(members, func(a, b v1alpha1.MemberStatus) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Name, b.Name)) })
	var names []string
	for _, m := range members {
		names = append(names, m.Name)
	}
	return names
}

// token makes the proof that this user has a role.
func (k kube) token(ctx context.Context, role remote.Role) (string, error) {
	request := k.Post().Namespace(remote.Namespace).Resource("serviceaccounts").Name(role.Account()).SubResource("token")
	reply, err := send[authenticationv1.TokenRequest](ctx, request, authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences: []string{remote.Audience}, ExpirationSeconds: new(int64(remote.TokenLifetime / time.Second)),
	}})
	switch {
	case apierrors.IsForbidden(err) && role == remote.Administer:
		err = fmt.Errorf("this takes a cluster's administrator: %w", err)
	case apierrors.IsForbidden(err):
		err = fmt.Errorf("this takes the ClusterRole %s: %w", role.Account(), err)
	case apierrors.IsNotFound(err):
		err = fmt.Errorf("quorate is not installed, or is too old for kubectl; apply `quorate manifests`: %w", err)
	}
	return reply.Status.Token, err
}

// user returns the name that the API server has for this user, to label events with.
func (k kube) user(ctx context.Context) string {
	request := k.Post().AbsPath("/apis", authenticationv1.SchemeGroupVersion.String(), "selfsubjectreviews")
	reply, _ := send[authenticationv1.SelfSubjectReview](ctx, request, authenticationv1.SelfSubjectReview{}) // The label is not worth a failure.
	return cmp.Or(strings.TrimPrefix(reply.Status.UserInfo.Username, "system:serviceaccount:"), "someone")
}

func (k kube) exchange(ctx context.Context, token string, x remote.Exchange) (remote.Output, error) {
	request := k.Post().Namespace(remote.Namespace).Resource("services").Name(remote.ProxyName).SubResource("proxy").Suffix(remote.Path)
	return send[remote.Output](ctx, request.SetHeader(remote.TokenHeader, token), x)
}
