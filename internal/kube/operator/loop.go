package operator

import (
	"context"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"quorate.dev/quorate/internal/sys/pace"
)

const (
	// period is how often a job looks at the agent, which has nothing to watch.
	period = time.Second
	// restPeriod is for a job that every change wakes, and that otherwise waits only for time to pass.
	restPeriod = 5 * time.Second
	// breather keeps a job from spinning on the changes that it makes itself.
	breather = 50 * time.Millisecond
	// passTimeout bounds a job's calls, apart from those that name their own deadline.
	passTimeout = 10 * time.Second
)

// job is work that is done again and again. limit bounds one pass.
type job struct {
	name  string
	limit time.Duration
	pass  func(context.Context) error
}

// repeat runs a job whenever something in Kubernetes changes, and at least once
// a period. An error is logged when it is new.
func (o *operator) repeat(ctx context.Context, j job) { o.repeatEvery(ctx, period, j) }

// repeatEvery is repeat with a longer pause after a pass that has succeeded.
func (o *operator) repeatEvery(ctx context.Context, pause time.Duration, j job) {
	var logged string
	for ctx.Err() == nil {
		changed := o.kube.changes.Next()
		passCtx, cancel := context.WithTimeout(ctx, j.limit)
		err := j.pass(passCtx)
		cancel()
		switch {
		case err == nil:
			logged = ""
		case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || ctx.Err() != nil:
			// The cache was behind, and its catching up starts the next pass.
		case err.Error() != logged:
			logged = err.Error()
			slog.Warn("cannot "+j.name, "cause", err)
		}
		pace.Sleep(ctx, breather)
		if err == nil {
			pace.Await(ctx, changed, pause-breather)
		} else {
			pace.Await(ctx, changed, period-breather)
		}
	}
}
