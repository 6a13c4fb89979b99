package operator

import (
	"encoding/json"
	"testing"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/test/support/harness"
)

func TestARestoredResourceIsAdoptedOnceItsNodesHaveJoined(t *testing.T) {
	var lost, restored v1alpha1.Etcd
	harness.Check(t, setBase(&lost, base{Epoch: 4, Cluster: 0xc1}))
	stored, err := json.Marshal(lost)
	harness.Check(t, err)
	stored, err = RestoredResource(stored, 3)
	harness.Check(t, err)
	harness.Check(t, json.Unmarshal(stored, &restored))

	if !adopted(&lost) || adopted(&restored) || baseOf(&restored) == nil {
		t.Errorf("the annotation was %v, and is %v", lost.Annotations, restored.Annotations)
	}
	if err := awaitNodes(&restored, 2); !rpc.Unavailable(err) {
		t.Errorf("with two nodes of three: %v", err)
	}
	harness.Check(t, awaitNodes(&restored, 3))
	delete(restored.Annotations, baseAnnotation)
	harness.Check(t, awaitNodes(&restored, 1))
}
