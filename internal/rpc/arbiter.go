package rpc

import "quorate.dev/quorate/internal/core/plan"

// JoinAsArbiter is Join, for a voter that does not keep leadership. It has a name of
// its own, so that an older agent refuses it.
var JoinAsArbiter = NewCall[string, plan.Receipt]("JoinAsArbiter", Local)
