package cluster

// StateReport is what a node reports of its state directory.
type StateReport struct{}
