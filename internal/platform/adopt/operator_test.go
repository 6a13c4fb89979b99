package adopt

import (
	"testing"
	"testing/synctest"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/sys/store"
)

func TestAReleaseThatStopsTheAPIWaitsForTheOperator(t *testing.T) {
	voters := func(n int) *cluster.MemberList { return &cluster.MemberList{Members: make([]cluster.Member, n)} }
	for name, c := range map[string]struct {
		list       *cluster.MemberList
		held, want time.Duration
	}{
		"one voter":                {voters(1), time.Second, time.Second},
		"two voters and a learner": {&cluster.MemberList{Members: []cluster.Member{{}, {}, {Learner: true}}}, time.Second, time.Second},
		"three voters":             {voters(3), time.Second, 0},
		"no member list":           {nil, time.Second, 0},
		"an operator with no API":  {voters(1), time.Hour, operatorPatience},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir, began := store.Dir(t.TempDir()), time.Now()
				lock := must(store.OS.Lock(dir.OperatorLock()))
				defer lock.Close()
				defer time.AfterFunc(c.held, func() { _ = lock.Close() }).Stop()
				err := awaitOperator(t.Context(), dir, c.list)
				if waited := time.Since(began); err != nil || waited < c.want || waited > c.want+poll {
					t.Errorf("waited %v, with %v; want %v", waited, err, c.want)
				}
			})
		})
	}
}
