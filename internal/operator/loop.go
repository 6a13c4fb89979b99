package operator

import (
	"context"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// period is how often a job looks at the agent, which has nothing to watch.
	period = time.Second
	// breather keeps a job from spinning on the changes that it makes itself.
	breather = 50 * time.Millisecond
	// passTimeout bounds a job's calls, apart from those that name their own deadline.
	passTimeout = 10 * time.Second
)

// repeat runs a job whenever something in Kubernetes changes, and at least once
// a period. An error is logged when it is new.
func (o *operator) repeat(ctx context.Context, job string, pass func(context.Context) error) {
	var logged string
	for ctx.Err() == nil {
		changed := o.kube.changes.next()
		switch err := pass(ctx); {
		case err == nil:
			logged = ""
		case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || ctx.Err() != nil:
			// The cache was behind, and its catching up starts the next pass.
		case err.Error() != logged:
			logged = err.Error()
			slog.Warn("cannot "+job, "cause", err)
		}
		sleep(ctx, breather, nil)
		sleep(ctx, period-breather, changed)
	}
}

func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
}

// signal wakes everyone who waits for it.
type signal struct {
	mu sync.Mutex
	ch chan struct{}
}

// next returns a channel that the next raise closes.
func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

func (s *signal) raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}
