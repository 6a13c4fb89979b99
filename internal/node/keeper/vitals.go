package keeper

import (
	"context"
	"time"

	"quorate.dev/quorate/internal/sys/pace"
)

// pulse is the time between looks at a running etcd.
const pulse = time.Second

// Vitals is what etcd has done.
type Vitals struct {
	Answered bool
	// CPU is the processor time that it used, and Disk the bytes that it moved.
	CPU  time.Duration
	Disk uint64
}

// working reports whether a pulse got etcd somewhere. One that does not answer is
// loading or defragmenting, and any work counts. One that answers may only be
// calling elections and redialling its peers, so it takes more.
func (v Vitals) working() bool {
	if v.Answered {
		return v.CPU >= pulse/4 || v.Disk >= 256<<10
	}
	return v.CPU >= pulse/25 || v.Disk >= 32<<10
}

// monitor sends the vitals of each pulse, until the process ends.
func monitor(clock pace.Clock, p Process, out chan<- Vitals) {
	time.Sleep(clock.UntilBeat(pulse) % pulse) // So that it wakes with the keeper's other loops.
	ticks := time.NewTicker(pulse)
	defer ticks.Stop()
	var before Vitals
	for {
		select {
		case <-p.Exited():
			return
		case <-ticks.C:
		}
		ctx, cancel := context.WithTimeout(context.Background(), pulse*9/10)
		now := p.Vitals(ctx)
		cancel()
		select {
		case <-p.Exited():
			return
		case out <- Vitals{now.Answered, now.CPU - before.CPU, now.Disk - before.Disk}:
			before = now
		}
	}
}
