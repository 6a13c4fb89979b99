package cluster

// DiskReport is what a node reports of its keeper's process.
type DiskReport struct {
	// KeeperFrozen is set while the keeper's process exists and does not run.
	KeeperFrozen bool `json:"keeperFrozen,omitempty"`
	// KeeperAwaited is set for a short while after the agent has begun or the
	// keeper has gone, until a keeper answers its orders.
	KeeperAwaited bool `json:"keeperAwaited,omitempty"`
}
