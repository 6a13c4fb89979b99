package agentapi

import "quorate.dev/quorate/internal/bundle"

// Calls for a support archive. Each reply holds texts by their paths, with
// secrets already removed.
var (
	// Evidence returns one node's files.
	Evidence = NewCall[None, bundle.Files]("Evidence", Nodes)
	// Bundle returns the status, the events, and the files of every node that answers.
	Bundle = NewCall[None, bundle.Files]("Bundle", Local)
)
