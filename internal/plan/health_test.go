package plan_test

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/plan"
)

func TestStatusNamesAClockThatIsOff(t *testing.T) {
	for skew, want := range map[time.Duration]string{
		time.Second:       "nothing is wrong",
		10 * time.Minute:  "n2: clock skew: it is 10m0s ahead of n1",
		-10 * time.Minute: "n2: clock skew: it is 10m0s behind n1",
	} {
		c := newControlPlane(t)
		s := c.obs.Nodes["n2"]
		s.Skew = skew
		c.obs.Nodes["n2"] = s
		if got := meta.FindStatusCondition(plan.Status(c.rec, &c.obs).Conditions, v1alpha1.Degraded).Message; !strings.Contains(got, want) {
			t.Errorf("%s off: %s", skew, got)
		}
	}
}
