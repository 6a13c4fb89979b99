package adopt

import (
	"context"
	"slices"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/sys/pace"
	"quorate.dev/quorate/internal/sys/store"
)

// operatorPatience is bounded because a release must work without the Kubernetes API.
const operatorPatience = 10 * time.Second

// awaitOperator lets the operator tidy up before a release that stops the API. Where the other
// voters keep the quorum it does not wait, since the proof that they do would grow old.
func awaitOperator(ctx context.Context, dir store.Dir, list *cluster.MemberList) error {
	if list == nil {
		return nil
	}
	voters := slices.DeleteFunc(slices.Clone(list.Members), func(m cluster.Member) bool { return m.Learner })
	for end := time.Now().Add(operatorPatience); len(voters) < 3 && store.OS.Locked(dir.OperatorLock()) && time.Now().Before(end); {
		if !pace.Sleep(ctx, poll) {
			return ctx.Err()
		}
	}
	return nil
}
