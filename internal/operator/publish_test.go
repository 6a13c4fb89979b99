package operator

import (
	"maps"
	"testing"
)

func TestEndpointsAreTheVotersThatStay(t *testing.T) {
	record := voters(4).record
	record.Nodes[0].Address.Host = "10.0.0.1"
	record.Nodes[1].Learner = true
	record.Nodes[2].Member = 0
	record.Nodes[3].Doomed = "its data is lost"
	if got, want := endpoints(record), map[string]string{"1": "10.0.0.1"}; !maps.Equal(got, want) {
		t.Errorf("the endpoints are %v, want %v", got, want)
	}
}
