package cluster

// DestinationReport is what a node reports of the backups' destination.
type DestinationReport struct{}
