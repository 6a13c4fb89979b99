//go:build cluster

package fault

import "testing"

func TestJoinThatAFullDiskCutShortCanBeRepeated(t *testing.T) {
	s := newSite(t, 1)
	if s.outside == nil {
		leave := s.comeOrGo()
		leave.on.Must(leave.args()...)
		s.converge()
	}
	join := s.comeOrGo()
	args, heal := join.args(), join.on.state.fill()
	join.on.Run(args...).Fails(1, "no space left", "cannot join")
	heal()
	if status := s.elder().Status(); status.Member(join.on.Name).Name != "" {
		t.Fatalf("a node whose disk takes no file is listed: %v", status)
	}

	heal = join.on.state.fillBut(1) // Enough to be admitted, but not to store the answer.
	join.on.Run(args...).Fails(1, "no space left", "`quorate join` again")
	heal()
	s.awaitCalm()
	join.on.Must(args...)
	s.converge()
}
