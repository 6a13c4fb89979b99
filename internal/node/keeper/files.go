package keeper

import (
	"context"
	"fmt"
	"sync"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/etcd/datadir"
	"quorate.dev/quorate/internal/sys/pace"
	"quorate.dev/quorate/internal/sys/store"
)

// Files is a state directory, as the keeper and those who talk to it use it.
type Files struct {
	Disk datadir.Disk
	Dir  store.Dir
}

// FilesIn returns the files of a state directory on this machine.
func FilesIn(dir store.Dir) Files { return Files{datadir.OS, dir} }

// WriteOrders gives the keeper new orders.
func (f Files) WriteOrders(orders cluster.Orders) error {
	return store.Save(f.Disk, f.Dir.Orders(), orders)
}

// ReadOrders returns the orders on disk, or nil if there are none.
func (f Files) ReadOrders() (*cluster.Orders, error) {
	return store.Load[cluster.Orders](f.Disk, f.Dir.Orders())
}

// Runs reports whether a keeper holds the directory.
func (f Files) Runs() bool { return f.Disk.Locked(f.Dir.KeeperLock()) }

// statusLock is taken once a keeper has replaced its predecessor's status, so
// that nobody takes a dead keeper's word for a live one's.
func (f Files) statusLock() string { return f.Dir.Path("keeper", "status.lock") }

// ReadStatus returns the running keeper's status, or nil if none runs. A keeper
// relays its status for as long as the file cannot be written.
func (f Files) ReadStatus() (*cluster.KeeperStatus, error) {
	if !f.Disk.Locked(f.statusLock()) {
		return nil, nil
	}
	if data, err := f.Disk.Relayed(f.Dir.KeeperLock()); err != nil {
		return nil, fmt.Errorf("the keeper does not answer: %w", err)
	} else if data != nil {
		return store.Decode[cluster.KeeperStatus](data)
	}
	return store.Load[cluster.KeeperStatus](f.Disk, f.Dir.KeeperStatus())
}

// WatchStatus calls changed at once, and whenever ReadStatus may give a new
// answer, until ctx ends. Two calls may overlap.
func (f Files) WatchStatus(ctx context.Context, changed func()) error {
	if err := f.Disk.MkdirAll(f.Dir.Keeper()); err != nil {
		return err
	}
	var relayed sync.WaitGroup
	defer relayed.Wait()
	relayed.Go(func() {
		// Nothing on disk announces a status that is relayed, or the end of that.
		for was := false; pace.System.Beat(ctx, pulse/2); {
			data, err := f.Disk.Relayed(f.Dir.KeeperLock())
			now := data != nil || err != nil
			if was || now {
				changed()
			}
			was = now
		}
	})
	lock := f.statusLock()
	f.Disk.Watch(ctx, f.Dir.Keeper(), func(path string) {
		// The kernel reports the close just before it drops the lock.
		for try := 0; path == lock && try < 20 && f.Disk.Locked(lock); try++ {
			time.Sleep(time.Millisecond)
		}
		changed()
	}, f.Dir.KeeperStatus(), lock)
	return nil
}
