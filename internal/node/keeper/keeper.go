// Package keeper is etcd's parent process. It reads its orders from a file,
// passes the gate, and starts, stops and restarts etcd. It needs no agent to be
// running, and tells the agent what it does through a second file.
package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/etcd"
	"quorate.dev/quorate/internal/sys/pace"
	"quorate.dev/quorate/internal/sys/store"
)

// Config is what a keeper needs besides its orders.
type Config struct {
	Files
	Machine Machine
	Clock   pace.Clock
	// PID and Level are what the keeper says of itself.
	PID   int
	Level cluster.Level
	// Members returns connections to etcd.
	Members func(cluster.TLSFiles) etcd.Pool
	// AskAgents returns the reports of those agents that answer before ctx ends.
	AskAgents func(ctx context.Context, peers []cluster.Address) []cluster.Report
	// HangAfter is how long etcd may neither answer nor work before it is
	// restarted. Unset, it is a minute.
	HangAfter time.Duration
}

// keeper is owned by one goroutine, the one in loop.
type keeper struct {
	Config
	// alive is the status lock.
	lock, alive store.Lock
	journal     *store.Journal
	events      sync.WaitGroup
	peers       surveyor
	// retry fires when the gate should be asked again.
	retry *time.Timer

	orders            cluster.Orders
	memory            memory
	status, published cluster.KeeperStatus
	// etcd is nil while none runs.
	etcd *life
	// vouched is the data of an etcd that the keeper itself has just stopped, or
	// that the gate has just passed. Nobody is asked about it.
	vouched *cluster.Data
	history history
	exits   exits
	// unserved is a member that this keeper has had join, and that has never served.
	unserved cluster.MemberID
	// served is how long the etcd of the latest start served.
	served time.Duration
	// waits counts the attempts to start since anything last changed.
	waits int
}

// Run keeps etcd as the orders say until ctx ends, and then stops it.
func Run(ctx context.Context, config Config) error {
	lock, err := config.Disk.Lock(config.Dir.KeeperLock())
	if errors.Is(err, store.ErrLocked) {
		return fmt.Errorf("another keeper runs in %s: %w", config.Dir, err)
	} else if err != nil {
		return err
	}
	defer lock.Close()

	config.HangAfter = cmp.Or(config.HangAfter, time.Minute)
	k := &keeper{
		Config: config,
		lock:   lock,
		peers:  surveyor{askAgents: config.AskAgents, members: config.Members},
		retry:  time.NewTimer(0),
		status: cluster.KeeperStatus{OrdersFormat: store.Format, Level: config.Level, PID: config.PID},
	}
	if k.journal, err = store.OpenJournal(k.Disk, k.Dir); err != nil {
		return err
	}
	k.recall()
	k.enter(cluster.KeeperWaiting, "it has not read its orders yet")
	// A disk that is full or read-only must not keep etcd from serving.
	if k.publish(); k.published != k.status {
		_ = k.Disk.Remove(k.Dir.KeeperStatus()) // If it stays, the relay speaks over it.
	}
	if k.alive, err = k.Disk.Lock(k.statusLock()); err != nil {
		return err
	}
	defer func() { _ = k.alive.Close() }()
	defer k.close()
	return k.loop(ctx)
}

func (k *keeper) loop(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ordered := make(chan struct{}, 1)
	go k.Disk.Watch(ctx, k.Dir.Keeper(), func(string) {
		select {
		case ordered <- struct{}{}:
		default:
		}
	}, k.Dir.Orders())
	ticks := time.NewTimer(k.Clock.UntilBeat(pulse))
	defer ticks.Stop()

	for {
		var serving, stalled, exited <-chan struct{}
		var pulses <-chan Vitals
		if k.etcd != nil {
			exited, pulses = k.etcd.Exited(), k.etcd.vitals
			if !k.etcd.served {
				serving, stalled = k.etcd.ready, k.etcd.stall
			}
		}
		select {
		case <-ctx.Done():
			k.resign(ctx)
			return nil
		case <-ordered:
			if k.readOrders() {
				k.obey(ctx)
			}
		case <-k.retry.C:
			k.readOrders()
			k.obey(ctx)
		case <-serving:
			k.onServing()
		case <-stalled:
			k.onStall()
		case <-exited:
			k.onExit()
		case v := <-pulses:
			k.onPulse(v)
		case <-ticks.C:
			ticks.Reset(k.Clock.UntilBeat(pulse))
			if k.abandoned() {
				return fmt.Errorf("%s was removed", k.Dir.Keeper())
			}
			k.checkStatus()
			if k.stuck() {
				k.Machine.StandDown()
			}
			k.Machine.Tend(ctx, k.orders.Address)
		}
		k.publish()
	}
}

// readOrders reports whether there are new orders. If they cannot be read, the
// last ones stand.
func (k *keeper) readOrders() bool {
	orders, err := k.ReadOrders()
	switch {
	case err != nil && k.orders.DataDir == "":
		k.enter(cluster.KeeperWaiting, err.Error())
		return false
	case err != nil:
		slog.Warn("keeping the last orders", "error", err)
		return false
	case orders == nil || reflect.DeepEqual(*orders, k.orders):
		return false
	}
	if !sameMember(*orders, k.orders) {
		k.vouched = nil
		k.Machine.StandDown()
	}
	if orders.Member != k.orders.Member || orders.Cluster != k.orders.Cluster || orders.Run != k.orders.Run {
		k.history = history{}
	}
	k.orders, k.waits = *orders, 0
	return true
}

// sameMember reports whether what was found out under one of the orders holds
// under the other.
func sameMember(a, b cluster.Orders) bool {
	return a.Cluster == b.Cluster && a.Member == b.Member && a.Found == b.Found && a.DataDir == b.DataDir && a.Stop == b.Stop
}

// obey brings etcd in line with the orders.
func (k *keeper) obey(ctx context.Context) {
	if k.orders.DataDir == "" {
		return
	}
	k.Machine.Tend(ctx, k.orders.Address)
	switch {
	case k.etcd == nil:
	case !k.wanted():
		k.stop()
	case k.etcd.change.Run != k.orders.Run:
		k.acknowledge()
		if k.etcd.served {
			k.Machine.StandIn(ctx, k.chosen())
			k.history.defragment = k.orders.Defragment
		}
		k.restart()
	default:
		k.acknowledge()
		return
	}
	k.tryStart(ctx)
}

// standInPatience is how long a stand-in answers for an etcd that cannot be started.
const standInPatience = 30 * time.Second

// stuck reports whether a restart has become an outage. Its port must then refuse, as
// that is how clients and agents know that the member is down.
func (k *keeper) stuck() bool {
	return k.history.crashes > 1 || k.status.State == cluster.KeeperWaiting && k.Clock.Since(k.status.Since) > standInPatience
}

// acknowledge makes the status an answer to the latest orders.
func (k *keeper) acknowledge() {
	if k.status.Member != k.orders.Member {
		k.status.Lost = false
	}
	k.status.Serial, k.status.Member = k.orders.Serial, k.orders.Member
}

func (k *keeper) enter(state cluster.KeeperState, reason string) {
	if state != k.status.State || reason != k.status.Reason {
		slog.Info("keeper is "+string(state), "reason", reason)
	}
	if state != k.status.State {
		k.status.Since = k.Clock.Now()
	}
	k.status.State, k.status.Reason = state, reason
}

func (k *keeper) recall() {
	switch m, err := store.Load[memory](k.Disk, memoryFile(k.Dir)); {
	case err != nil:
		// The gate still founds nothing over data, and a bad change fails again.
		slog.Warn("starting without the last keeper's memory", "error", err)
	case m != nil:
		k.memory = *m
	}
}

func (k *keeper) remember() error {
	if k.superseded() {
		return errSuperseded
	}
	err := store.Save(k.Disk, memoryFile(k.Dir), k.memory)
	if err != nil {
		slog.Warn("cannot save the keeper's memory", "error", err)
	}
	return err
}

// record adds an event to the journal, without making etcd wait for the disk.
func (k *keeper) record(kind string, warning bool, message string) {
	name := k.orders.Name
	event := cluster.Event{Time: k.Clock.Now(), By: name, Kind: kind, Node: name, Message: message, Warning: warning}
	slog.Info(message)
	k.events.Go(func() {
		if err := k.journal.Append(event); err != nil {
			slog.Warn("cannot write to the journal", "error", err)
		}
	})
}

func (k *keeper) close() {
	if k.etcd != nil {
		k.stop()
	}
	k.Machine.Close()
	k.peers.close()
	k.events.Wait()
}
