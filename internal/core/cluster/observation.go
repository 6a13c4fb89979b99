package cluster

import (
	"time"

	"quorate.dev/quorate/api/v1alpha1"
)

// Observation is what one agent found out in one round of probes.
type Observation struct {
	At time.Time `json:"at"`
	// Self is the node that observed.
	Self NodeID `json:"self"`
	// List is nil when no quorum answered.
	List *MemberList `json:"list,omitempty"`
	// NoQuorumSince is when the first round without a List began.
	NoQuorumSince time.Time `json:"noQuorumSince,omitzero"`
	// IsolatedUntil is the latest round of a spell in which no majority of the voters
	// answered. Its own member can lead meanwhile, as the others may still reach it.
	IsolatedUntil time.Time           `json:"isolatedUntil,omitzero"`
	Nodes         map[NodeID]Sighting `json:"nodes"`
}

// Sighting is what a node's agent and its etcd answered in this round.
type Sighting struct {
	// Agent is nil when the agent did not answer, and AgentSilence says why.
	Agent        *Report `json:"agent,omitempty"`
	AgentSilence Silence `json:"agentSilence,omitzero"`
	// Etcd is nil when the member did not answer, and EtcdSilence says why.
	Etcd        *EtcdStatus `json:"etcd,omitempty"`
	EtcdSilence Silence     `json:"etcdSilence,omitzero"`
	// Serving is set when the member also answered a linearizable read, which
	// only a voter that is in touch with a quorum can.
	Serving bool `json:"serving,omitempty"`
	// AdriftSince is when the member began to answer without following the
	// leader, while a quorum served.
	AdriftSince time.Time `json:"adriftSince,omitzero"`
	// Skew is how far the node's clock is ahead of the observer's.
	Skew time.Duration `json:"skew,omitempty"`
}

// Silence is a run of probes that got no answer.
type Silence struct {
	Since time.Time `json:"since,omitzero"`
	Cause string    `json:"cause,omitempty"`
	// Refused is set when nothing listens, as opposed to nothing answering.
	Refused bool `json:"refused,omitempty"`
	// Local is set when the fault is the observer's, so nothing is known.
	Local bool `json:"local,omitempty"`
}

// UnknownCA is the cause of a silence in which a stranger answers.
const UnknownCA = "its certificate is from an unknown CA"

// AlarmKind is one of etcd's alarms.
type AlarmKind string

// etcd's alarms.
const (
	NoSpace AlarmKind = "NOSPACE"
	Corrupt AlarmKind = "CORRUPT"
)

// Alarm is an alarm that is raised, and the member that it names.
type Alarm struct {
	Kind   AlarmKind `json:"kind"`
	Member MemberID  `json:"member"`
}

// EtcdStatus is a member's answer to a probe.
type EtcdStatus struct {
	Cluster ID       `json:"cluster"`
	Member  MemberID `json:"member"`
	Leader  MemberID `json:"leader,omitempty"`
	Learner bool     `json:"learner,omitempty"`
	Version Version  `json:"version"`
	// StorageVersion is zero before etcd 3.6.
	StorageVersion Version `json:"storageVersion,omitzero"`
	// DowngradeTo is set while a downgrade is enabled.
	DowngradeTo Version `json:"downgradeTo,omitzero"`
	Term        uint64  `json:"term"`
	Committed   uint64  `json:"committed"`
	Applied     uint64  `json:"applied"`
	// StoreRevision is the revision of the key-value store.
	StoreRevision int64   `json:"storeRevision"`
	DBSize        int64   `json:"dbSize"`
	DBSizeInUse   int64   `json:"dbSizeInUse"`
	Alarms        []Alarm `json:"alarms,omitempty"`
}

// Report is what an agent says of its node.
type Report struct {
	Node    NodeID    `json:"node"`
	Name    string    `json:"name"`
	Address Address   `json:"address"`
	Version string    `json:"version"`
	Time    time.Time `json:"time"`
	// Level is the agent's feature level.
	Level Level `json:"level,omitempty"`
	// CannotStore says why the node's disk does not take the record.
	CannotStore string `json:"cannotStore,omitempty"`
	// Record is the position of the record on its disk, and Epoch that record's epoch.
	Record Position `json:"record"`
	Epoch  Epoch    `json:"epoch"`
	// Removed lists the members that its record knows to be removed.
	Removed []MemberID `json:"removed,omitempty"`
	// Acknowledged is, for each member, a log index that this agent saw it reach.
	// A member whose log ends before it runs on an old copy of its disk.
	Acknowledged map[MemberID]uint64 `json:"acknowledged,omitempty"`

	// Hears is the coordinator, if it answered this agent's latest probe.
	Hears NodeID `json:"hears,omitempty"`

	// Duty is what the keeper has been ordered to run.
	Duty Duty `json:"duty"`
	// Keeper is nil when no keeper runs. It may not have read its latest orders.
	Keeper *KeeperStatus `json:"keeper,omitempty"`
	// KeeperFrozen is set while the keeper's process exists and does not run.
	KeeperFrozen bool `json:"keeperFrozen,omitempty"`
	// KeeperAwaited is set for a short while after the agent has begun or the
	// keeper has gone, until a keeper answers its orders.
	KeeperAwaited bool `json:"keeperAwaited,omitempty"`
	// Handover is set where the member passes between quorate and another tool.
	Handover Handover `json:"handover,omitzero"`
	// Prepared lists the revisions that the node can run, and Unprepared says
	// why it cannot run the target, or else the newest good one.
	Prepared   []int64 `json:"prepared,omitempty"`
	Unprepared string  `json:"unprepared,omitempty"`
	// Trust is the generation of trust that its certificates follow.
	Trust        int64             `json:"trust"`
	Certificates CertificateReport `json:"certificates,omitzero"`
	Secret       SecretReport      `json:"secret,omitzero"`
	// Plaintext is set while its member takes clients without TLS.
	Plaintext *PlaintextClients `json:"plaintext,omitempty"`
	// Task is the node's latest defragmentation or snapshot.
	Task Task `json:"task,omitzero"`
	// Hashes is the latest comparison of the members' data that this agent made.
	Hashes *HashCheck `json:"hashes,omitempty"`
	// FreeDisk is the room beside etcd's data, in bytes.
	FreeDisk int64 `json:"freeDisk"`
	// Trouble is something on the node that needs a person.
	Trouble string `json:"trouble,omitempty"`
	// Denied is set while etcd's authentication denies the agent the role root, and says how to grant it.
	Denied string `json:"denied,omitempty"`
	// APIServer is nil unless a Kubernetes API server belongs on the node.
	APIServer *APIServer `json:"apiServer,omitempty"`
	// Marks is what a person or Kubernetes has said of the node.
	Marks Marks `json:"marks,omitzero"`
	// Fence is set while a restore or recovery holds the node still, and says which.
	Fence string `json:"fence,omitempty"`
	// MayHaveForgotten is set from an agent's start until it has caught up with the
	// cluster. Its disk may be an old image, without a record that it once vouched for.
	MayHaveForgotten bool `json:"mayHaveForgotten,omitempty"`
	// Leads is the ID of the restore or recovery that the agent sees through.
	Leads string `json:"leads,omitempty"`
	// Running is set while the node sees a quorum of its own epoch.
	Running bool `json:"running,omitempty"`
	// Backup is set on the node that takes the backups.
	Backup *v1alpha1.BackupStatus `json:"backup,omitempty"`
	// OwnCopy is set on every other node that keeps a copy in nodes://.
	OwnCopy *v1alpha1.CopyStatus `json:"ownCopy,omitempty"`
	// Standby says why an agent whose files name a cluster takes no part in it,
	// and what a person can do.
	Standby string `json:"standby,omitempty"`

	ChangeReport
}

// Marks lie on the node's own disk and not in the record, so they need no feature
// level. They are unknown while its agent is silent.
type Marks struct {
	// Arbiter is set on a node that votes, and does not keep leadership.
	Arbiter bool `json:"arbiter,omitempty"`
	// ClusterAPI is set on a node whose Machine belongs to Cluster API.
	ClusterAPI bool `json:"clusterAPI,omitempty"`
}

// Duty is the part of a keeper's orders that the planner decides.
type Duty struct {
	Member   MemberID `json:"member,omitempty"`
	Run      int64    `json:"run,omitempty"`
	Revision int64    `json:"revision,omitempty"`
	Fallback int64    `json:"fallback,omitempty"`
	// Defragment is as in Orders.
	Defragment bool `json:"defragment,omitempty"`
}

// Task is long work that a node does for a step.
type Task struct {
	Step  int64  `json:"step"`
	Done  bool   `json:"done,omitempty"`
	Error string `json:"error,omitempty"`
}

// HashCheck holds the members' hashes at one revision and one compaction.
type HashCheck struct {
	At       time.Time `json:"at"`
	Revision int64     `json:"revision"`
	// Alarmed is set when the check was made under a CORRUPT alarm.
	Alarmed bool                `json:"alarmed,omitempty"`
	Hashes  map[MemberID]uint32 `json:"hashes"`
}
