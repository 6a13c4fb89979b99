package gateway

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authentication "k8s.io/client-go/kubernetes/typed/authentication/v1"
	"k8s.io/client-go/rest"

	"quorate.dev/quorate/internal/remote"
	"quorate.dev/quorate/internal/rpc"
)

const (
	// remembered is how long a good token is taken without a new review.
	remembered    = 30 * time.Second
	reviewTimeout = 5 * time.Second
)

var errBadToken = errors.New("the gateway needs a token that `kubectl quorate` has just made")

// Tokens finds out from Kubernetes what role a token has.
type Tokens struct {
	reviews authentication.TokenReviewInterface

	mu   sync.Mutex
	good map[[sha256.Size]byte]grant
}

type grant struct {
	role     remote.Role
	reviewed time.Time
}

// NewTokens has a rate limit of its own, so that strangers can neither flood the
// API server nor hold up the operator.
func NewTokens(config *rest.Config) (*Tokens, error) {
	config = rest.CopyConfig(config)
	config.RateLimiter, config.QPS, config.Burst = nil, 10, 20
	client, err := authentication.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Tokens{reviews: client.TokenReviews(), good: map[[sha256.Size]byte]grant{}}, nil
}

// Role returns the role whose ServiceAccount a token is of.
func (t *Tokens) Role(ctx context.Context, token string) (remote.Role, error) {
	if !shortLived(token) {
		return "", errBadToken
	}
	sum := sha256.Sum256([]byte(token))
	t.mu.Lock()
	maps.DeleteFunc(t.good, func(_ [sha256.Size]byte, g grant) bool { return time.Since(g.reviewed) > remembered })
	known, found := t.good[sum]
	t.mu.Unlock()
	if found {
		return known.role, nil
	}

	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	review, err := t.reviews.Create(ctx, &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{remote.Audience}},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", rpc.TryAgain(fmt.Errorf("the gateway cannot have the token checked: %w", err))
	}
	said := review.Status
	i := slices.IndexFunc(remote.Roles, func(r remote.Role) bool {
		return said.User.Username == "system:serviceaccount:"+remote.Namespace+":"+r.Account()
	})
	if !said.Authenticated || !slices.Contains(said.Audiences, remote.Audience) || i < 0 {
		return "", errBadToken
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.good[sum] = grant{remote.Roles[i], time.Now()}
	return remote.Roles[i], nil
}

// shortLived reads a token's claims, which only the review proves. RBAC cannot
// limit a token's life, and a long one would outlast its maker's role.
func shortLived(token string) bool {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return false
	}
	var claims struct {
		Issued  int64 `json:"iat"`
		Expires int64 `json:"exp"`
	}
	text, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || json.Unmarshal(text, &claims) != nil {
		return false
	}
	life := claims.Expires - claims.Issued
	return life > 0 && life <= int64(remote.TokenLifetime/time.Second)
}
