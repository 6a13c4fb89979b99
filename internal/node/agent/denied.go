package agent

import (
	"time"

	"quorate.dev/quorate/internal/core/plan"
)

// roleCheck is the time between checks of the role, while etcd grants it.
const roleCheck = 3 * time.Second

// roleLoop has the node report when etcd's authentication denies it the role root.
// etcd answers most probes for any user, so they would not show that.
func (t *reporter) roleLoop() {
	for pause := heartbeat; t.Clock.Beat(t.ctx, pause); {
		r := t.decided.Load()
		if r == nil {
			continue
		}
		var denied string
		pause = roleCheck
		if n := plan.RoleJudge(r.rec.Record, r.obs); n != nil {
			if err := t.observer.Member(*n).Denial(t.ctx); err != nil {
				denied, pause = err.Error(), heartbeat
			}
		}
		t.update(func(l *local) { l.denied = denied })
	}
}
