package cluster

// DiskReport is what a node reports of its data disk and its keeper's process.
type DiskReport struct{}
