package cluster

import (
	"strings"
	"time"

	"quorate.dev/quorate/api/v1alpha1"
)

// Revision is a numbered etcd configuration. Its Config and Version never change.
type Revision struct {
	Number int64               `json:"number"`
	Config v1alpha1.EtcdConfig `json:"config,omitzero"`
	// Version is the exact etcd that the revision runs.
	Version Version   `json:"version"`
	Created time.Time `json:"created"`
	// Reason says who made it, and how.
	Reason string `json:"reason"`
	// Complete is set once every member has run it.
	Complete bool `json:"complete,omitempty"`
	// Failed is set once it has been rolled back.
	Failed *v1alpha1.FailedRevision `json:"failed,omitempty"`
}

// ImportedFrom and a node's name are the Reason of a revision that came from another tool.
const ImportedFrom = "it was imported from the manifest that another tool wrote on "

// Imported reports whether the revision came from another tool.
func (r *Revision) Imported() bool { return strings.HasPrefix(r.Reason, ImportedFrom) }
