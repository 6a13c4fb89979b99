package keeper

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/core/gate"
	"quorate.dev/quorate/internal/etcd/etcdlog"
)

// tryStart asks the gate, and does as it says. No etcd runs.
func (k *keeper) tryStart(ctx context.Context) {
	k.retry.Stop()
	active := k.orders.Stop == "" && (k.orders.Member != 0 || k.orders.Found != "")
	if active && k.Disk.InUse(k.orders.DataDir) {
		k.vouched = nil
		k.acknowledge()
		k.wait(cluster.KeeperWaiting, "another etcd is using "+k.orders.DataDir, pulse/4)
		return
	}
	if active && k.heldForDisk() {
		k.acknowledge()
		k.retry.Reset(pulse)
		return
	}
	in := k.gather(ctx)
	// Asking takes time, in which an order to stop may have come.
	if k.readOrders(); ctx.Err() != nil || !sameMember(in.Orders, k.orders) {
		k.retry.Reset(0)
		return
	}
	if k.superseded() {
		return
	}
	in.Orders = k.orders
	verdict := gate.Decide(in)

	k.acknowledge()
	k.setLost(verdict.Lost, verdict.Reason)
	if verdict.Action != gate.Start {
		k.Machine.StandDown()
	}
	switch {
	case verdict.Missing:
		k.setWaits(cluster.DiskWait{Fault: cluster.VolumeMissing, Message: verdict.Reason})
	case verdict.Action == gate.Idle, verdict.Action == gate.Wait, verdict.Action == gate.Refuse:
		k.setWaits(cluster.DiskWait{})
	case k.status.Waits.Fault == cluster.VolumeMissing:
		// The volume is back, and the crashes before are no reason to replace the member.
		k.history = history{}
		k.setWaits(cluster.DiskWait{})
	}
	if verdict.Action == gate.Join || verdict.Action == gate.Idle && k.orders.Stop == "" {
		k.expectVolume()
	}
	k.status.Archives = cluster.Archives{}
	switch verdict.Action {
	case gate.Idle:
		k.status.Archives = k.archivesOf(k.orders.DataDir)
		k.enter(cluster.KeeperIdle, verdict.Reason)
	case gate.Wait:
		k.wait(cluster.KeeperWaiting, verdict.Reason, pulse)
	case gate.Refuse:
		k.wait(cluster.KeeperRefused, verdict.Reason, pulse)
	case gate.Archive:
		k.archive(ctx, verdict, in.Data)
	case gate.Start, gate.Found, gate.Join:
		k.start(ctx, verdict, in.Data)
	}
}

// gather collects what the gate needs to know.
func (k *keeper) gather(ctx context.Context) gate.Input {
	in := gate.Input{
		Orders: k.orders, Founding: k.memory.founding(k.orders),
		Failures: k.history.failures, Overrun: k.history.overrun,
	}
	before := k.MissingVolume(k.orders.DataDir)
	switch {
	case k.orders.Stop != "":
	case k.vouched != nil && before.Fault == "":
		in.Data = *k.vouched
	default:
		in.Data = k.Disk.Inspect(k.orders.DataDir)
		if k.orders.Member != 0 {
			k.publish()
			in.List, in.Reports = k.peers.survey(ctx, k.orders, in.OwnLog())
		}
	}
	k.vouched = nil
	// A volume may be mounted or unmounted while the data is looked at.
	after, known := k.missingVolume(k.orders.DataDir)
	in.Missing, in.Abandoned = cmp.Or(after.Message, before.Message), known.abandonedCopy(in.Data)
	in.Outlived = k.outlived(in.Data)
	return in
}

// wait tries again soon, and ever less often, down to once in limit.
func (k *keeper) wait(state cluster.KeeperState, reason string, limit time.Duration) {
	k.enter(state, reason)
	k.retry.Reset(backoff(5*time.Millisecond, k.waits, limit))
	k.waits++
}

func backoff(first time.Duration, tries int, limit time.Duration) time.Duration {
	return min(first<<min(tries, 16), limit)
}

func (k *keeper) setLost(lost bool, reason string) {
	if lost && !k.status.Lost {
		k.record("DataLost", true, fmt.Sprintf("member %s has lost its data: %s", k.orders.Member, reason))
	}
	k.status.Lost = lost
}

func (k *keeper) archive(ctx context.Context, verdict gate.Verdict, data cluster.Data) {
	var where string
	var err error
	if data.Member != 0 && data.Member == k.unserved && data.Cluster == k.orders.Cluster {
		// It holds only a part of what the cluster has, and must push out no archive.
		err = k.Disk.Discard(k.orders.DataDir)
	} else {
		where, err = k.Disk.Archive(k.orders.DataDir, verdict.Label)
	}
	if err != nil {
		k.cannotWrite("cannot archive the old data: " + err.Error())
		return
	}
	// After a log that never served the crashes still count, so the retries back off.
	k.history.failures, k.history.overrun = 0, false
	if where != "" {
		k.record("DataArchived", false, fmt.Sprintf("moved the data to %s, because %s", where, verdict.Reason))
		k.history = history{}
	}
	k.tryStart(ctx)
}

// chosen returns the orders with the program that is to run under them.
func (k *keeper) chosen() cluster.Orders {
	o := k.orders
	o.Etcd = k.memory.program(o)
	return o
}

// start starts etcd, once its ports are free.
func (k *keeper) start(ctx context.Context, verdict gate.Verdict, data cluster.Data) {
	o, chosen := k.orders, k.chosen()
	program := chosen.Etcd
	ordered := change{o.Run, program.Revision}
	listeners, err := k.Machine.Listeners(ctx, chosen, program.Flags)
	if err == nil {
		if err = k.prepare(verdict); err != nil && k.cannotWrite(err.Error()) {
			return
		}
	}
	if err != nil {
		k.setWaits(cluster.DiskWait{})
		if verdict.Action == gate.Start && k.waits < 10 {
			k.vouched = &data // For the second or so in which a port usually comes free.
		}
		k.wait(cluster.KeeperWaiting, err.Error(), pulse/4)
		if k.memory.onTrial(o, ordered) && o.Patience > 0 && k.Clock.Since(k.status.Since) >= o.Patience {
			k.revert(ordered, err.Error())
		}
		return
	}

	if verdict.Action == gate.Start {
		k.followMove(data)
	}
	k.waits = 0
	k.served = 0
	k.status.Run, k.status.Revision, k.status.Name, k.status.Address = o.Run, program.Revision, o.Name, o.Address
	p, err := k.Machine.Start(Launch{chosen, program, listeners, verdict})
	if err != nil {
		k.died(ordered, etcdlog.Death{Cause: err.Error()}, true)
		return
	}
	if verdict.Action == gate.Join {
		k.unserved = o.Member
	}
	k.etcd = &life{Process: p, ready: p.Serving(), change: ordered, dataDir: o.DataDir, found: o.Found, data: data, vitals: make(chan Vitals)}
	if o.Member != 0 {
		k.etcd.data.Cluster, k.etcd.data.Member = o.Cluster, o.Member
	}
	go monitor(k.Clock, p, k.etcd.vitals)
	if k.memory.onTrial(o, ordered) {
		confirmed := make(chan struct{})
		k.etcd.ready = confirmed
		go k.etcd.confirm(k.Members(o.TLS), o.Address, confirmed)
	} else if k.history.defragment && k.history.crashes == 0 { // It may be what etcd died of.
		defragmented := make(chan struct{})
		k.etcd.ready = defragmented
		go k.etcd.defragment(k.Members(o.TLS), o.Address, defragmented)
	}
	if !k.history.hastened {
		k.etcd.stall = p.Stalled()
	}
	k.status.EtcdPID = p.PID()
	k.enter(cluster.KeeperStarting, "")
}

// prepare does what must be on disk before etcd starts.
func (k *keeper) prepare(verdict gate.Verdict) error {
	if verdict.Action != gate.Start {
		if err := k.Disk.Sweep(k.orders.DataDir); err != nil {
			return err
		}
	}
	if verdict.Action == gate.Found {
		k.memory.Token, k.memory.Founding = k.orders.Found, gate.Begun
		return k.remember()
	}
	return nil
}
