//go:build cluster

package fault

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"quorate.dev/quorate/test/harness"
)

// fault is something that befalls one machine.
type fault struct {
	name string
	// strike returns what ends the fault, or nil if there was nothing to strike.
	// The peer is another machine.
	strike func(m, peer *machine) (heal func())
	// endsAgent marks the faults that the elder is spared.
	endsAgent bool
	// hurtsPeer marks those after which quorate may be replacing the peer instead.
	hurtsPeer bool
}

// ports are those on which a node listens for other nodes.
const ports = "2379-2383"

func faults() []fault {
	return []fault{
		{name: "kill -9 etcd", strike: kill(harness.Etcd)},
		{name: "kill -9 keeper", strike: kill(harness.Keeper)},
		{name: "kill -9 agent", strike: kill(harness.Agent), endsAgent: true},
		{name: "SIGSTOP etcd", strike: freeze(harness.Etcd)},
		{name: "SIGSTOP keeper", strike: freeze(harness.Keeper)},
		{name: "SIGSTOP agent", strike: freeze(harness.Agent)},
		{name: "cut off from all", strike: func(m, _ *machine) func() { return m.drop("", "") }},
		{name: "cut off from one", hurtsPeer: true, strike: func(m, peer *machine) func() {
			return m.drop("ip saddr "+peer.Address.Host, "ip daddr "+peer.Address.Host)
		}},
		// TCP needs both directions, so a one-way partition goes by who dials.
		{name: "cannot be called", strike: func(m, _ *machine) func() { return m.drop("tcp dport "+ports, "tcp sport "+ports) }},
		{name: "cannot call", strike: func(m, _ *machine) func() { return m.drop("tcp sport "+ports, "tcp dport "+ports) }},
		{name: "full disk", strike: func(m, _ *machine) func() { return m.fillDisk() }},
		{name: "power cut", endsAgent: true, strike: func(m, _ *machine) func() {
			m.PowerOff()
			return m.Start
		}},
		{name: "wiped disk", endsAgent: true, strike: spoil((*harness.Node).Wipe)},
		{name: "damaged log", endsAgent: true, strike: spoil((*harness.Node).DamageLog)},
		{name: "damaged database", endsAgent: true, strike: spoil((*harness.Node).DamageDatabase)},
	}
}

func kill(program harness.Program) func(m, _ *machine) func() {
	return func(m, _ *machine) func() {
		switch {
		case !m.signal(program, unix.SIGKILL):
			return nil
		case program != harness.Agent:
			return func() {} // Starting these again is quorate's job.
		}
		m.Agent().Wait()
		return m.Start
	}
}

func freeze(program harness.Program) func(m, _ *machine) func() {
	return func(m, _ *machine) func() {
		if !m.signal(program, unix.SIGSTOP) {
			return nil
		}
		return m.Thaw
	}
}

// spoil harms a member's data while its machine is off, and switches it on again.
func spoil(harm func(*harness.Node)) func(m, _ *machine) func() {
	return func(m, _ *machine) func() {
		hasData := func() bool {
			logs, _ := filepath.Glob(filepath.Join(m.DataDir, "member/wal/*.wal"))
			return len(logs) > 0
		}
		if !hasData() {
			return nil
		}
		m.PowerOff()
		defer m.Start()
		if !hasData() {
			return nil
		}
		harm(m.Node)
		return func() {}
	}
}
