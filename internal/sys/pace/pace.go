// Package pace lets a loop wait for its next turn: for a time, for a wake-up, or
// until its context ends.
package pace

import (
	"context"
	"iter"
	"sync"
	"time"
)

// Sleep waits for d, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool { return Await(ctx, nil, d) }

// Await waits for the wake-up or the limit, and reports whether ctx is still live.
func Await(ctx context.Context, wake <-chan struct{}, limit time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(limit):
	}
	return ctx.Err() == nil
}

// Signal wakes everyone who waits. Its zero value is ready for use.
type Signal struct {
	mu sync.Mutex
	ch chan struct{}
}

// Next returns a channel that the next Notify closes. To miss nothing, call it
// before looking at whatever the signal announces.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

// Notify wakes those who have called Next.
func (s *Signal) Notify() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// Mutex is a lock that may be held while a disk or a peer is waited for. Unlike
// sync's, it lets a simulated clock run on meanwhile. Its zero value is unlocked.
type Mutex struct {
	once sync.Once
	held chan struct{}
}

func (m *Mutex) slot() chan struct{} {
	m.once.Do(func() { m.held = make(chan struct{}, 1) })
	return m.held
}

// Lock waits for the lock.
func (m *Mutex) Lock() { m.slot() <- struct{}{} }

// Unlock gives it up.
func (m *Mutex) Unlock() { <-m.slot() }

// TryLock takes the lock if it is free.
func (m *Mutex) TryLock() bool {
	select {
	case m.slot() <- struct{}{}:
		return true
	default:
		return false
	}
}

// Clock is a node's clock, for every time that is stored or sent. Nil is the system's.
type Clock func() time.Time

// System is the system's clock.
var System Clock

// Now returns the time.
func (c Clock) Now() time.Time {
	if c == nil {
		return time.Now()
	}
	return c()
}

// Since returns how long ago Now returned t.
func (c Clock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// Beat waits for the next multiple of a period, and reports whether ctx is still live.
// Waking an idle process costs more than most loops' work, so those that repeat wake together.
func (c Clock) Beat(ctx context.Context, period time.Duration) bool {
	return Sleep(ctx, c.UntilBeat(period))
}

// UntilBeat returns the time to the next multiple of a period. One within a tenth of the
// period is passed over, since a timer may fire just before the beat that it waited for.
func (c Clock) UntilBeat(period time.Duration) time.Duration {
	now := c.Now()
	return now.Add(period / 10).Truncate(period).Add(period).Sub(now)
}

// Each yields after each Notify, until ctx ends. Those that come meanwhile count as one.
func (s *Signal) Each(ctx context.Context) iter.Seq[struct{}] {
	return func(yield func(struct{}) bool) {
		for wake := s.Next(); Await(ctx, wake, time.Hour); {
			if wake = s.Next(); !yield(struct{}{}) {
				return
			}
		}
	}
}
