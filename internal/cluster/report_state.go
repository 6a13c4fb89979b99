package cluster

// StateReport is what a node reports of its state directory.
type StateReport struct {
	// Standby says why an agent whose files name a cluster takes no part in it,
	// and what a person can do.
	Standby string `json:"standby,omitempty"`
}
