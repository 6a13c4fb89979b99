package agentapi

import (
	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/internal/plan"
)

// Calls that change the spec, beside Submit.
var (
	// Merge is Submit for an apply that holds only while its base is in force.
	Merge = NewCall[MergeRequest, MergeReply]("Merge", Local)
	// CoordinateMerge is Merge, as the coordinator receives it.
	CoordinateMerge = NewCall[MergeRequest, MergeReply]("CoordinateMerge", Nodes)
)

// MergeRequest is an apply, and what its file was laid over.
type MergeRequest struct {
	Request plan.Request `json:"request"`
	Base    plan.Base    `json:"base"`
}

// Needs returns the feature level that an agent must have to read the request.
func (r MergeRequest) Needs() cluster.Level { return r.Request.Needs() }

// MergeReply is the answer to a merge.
type MergeReply struct {
	Receipt plan.Receipt `json:"receipt"`
	// Stale means that nothing was recorded, because the base is out of force.
	Stale bool `json:"stale,omitempty"`
}
