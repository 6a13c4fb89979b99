// Package store keeps a node's state directory: where each file lies, how it is
// written so that a crash cannot tear it, and who may hold it.
package store

import "path/filepath"

// Dir is the absolute path of a node's state directory.
type Dir string

// Path returns the path of a file in the directory.
func (d Dir) Path(elem ...string) string {
	return filepath.Join(append([]string{string(d)}, elem...)...)
}

// Node is the file that holds the node's identity.
func (d Dir) Node() string { return d.Path("node.json") }

// Secrets is the file that holds the cluster's secrets.
func (d Dir) Secrets() string { return d.Path("secrets.json") }

// Record is the file that holds the newest record.
func (d Dir) Record() string { return d.Path("record.json") }

// Socket is the agent's socket.
func (d Dir) Socket() string { return d.Path("agent.sock") }

// AgentLock is held by the running agent.
func (d Dir) AgentLock() string { return d.Path("agent.lock") }

// Events is the journal of events.
func (d Dir) Events() string { return d.Path("events.jsonl") }

// PKI is the directory of certificates.
func (d Dir) PKI() string { return d.Path("pki") }

// Pinned is the directory of the etcd binaries that revisions pin.
func (d Dir) Pinned() string { return d.Path("pinned") }

// Snapshots is the directory of the snapshots taken before risky changes.
func (d Dir) Snapshots() string { return d.Path("snapshots") }

// Log is the path of the named program's log.
func (d Dir) Log(program string) string { return d.Path("log", program+".log") }

// Keeper is the directory through which the agent and the keeper talk.
func (d Dir) Keeper() string { return d.Path("keeper") }

// Orders is the file that the agent writes for the keeper.
func (d Dir) Orders() string { return d.Path("keeper", "orders.json") }

// KeeperStatus is the file that the keeper writes for the agent.
func (d Dir) KeeperStatus() string { return d.Path("keeper", "status.json") }

// KeeperLock is held by the running keeper.
func (d Dir) KeeperLock() string { return d.Path("keeper", "lock") }

// OperatorLock is held by the elected operator while it has something to undo in Kubernetes before a release.
func (d Dir) OperatorLock() string { return d.Path("operator.lock") }

// Released exists once `quorate release` has handed a kubeadm node back.
func (d Dir) Released() string { return d.Path("released") }

// Site is the file that says how an adopted member was set up.
func (d Dir) Site() string { return d.Path("adopted", "site.json") }

// Operations is the file of the node's latest operations.
func (d Dir) Operations() string { return d.Path("operations.json") }

// PlaintextClients is the file in which the keeper says who calls etcd without TLS.
func (d Dir) PlaintextClients() string { return d.Path("keeper", "plaintext.json") }

// AdoptionKey is the secret by which agents know one another while they adopt an etcd
// whose CA's key they lack.
func (d Dir) AdoptionKey() string { return d.Path("adoption.key") }

// Issued is the list of the certificates that clients were given.
func (d Dir) Issued() string { return d.Path("pki", "clients.json") }
