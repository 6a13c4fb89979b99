// Package runner runs a keeper as a process, watches it, and pins the binaries that
// revisions name.
package runner

import (
	"bytes"
	"cmp"
	"context"
	"debug/elf"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/platform"
	"quorate.dev/quorate/internal/platform/process"
	"quorate.dev/quorate/internal/sys/store"
)

// machine is what a host and a pod have in common.
type machine struct {
	dir store.Dir
	// The rest is of the keeper, as last looked at.
	pid   int
	last  activity
	still int
}

// NewMachine returns this machine, for the node in a state directory.
func NewMachine(dir store.Dir) platform.Machine { return &machine{dir: dir} }

func (m *machine) CheckExecutable() error           { return m.dir.CheckExecutable() }
func (m *machine) Keepers() int                     { return len(keepers(m.dir)) }
func (*machine) PortsFree(at cluster.Address) error { return process.PortsFree(at) }
func (*machine) EtcdListens(at cluster.Address) bool {
	return process.PortFree(at.EtcdMetrics()) != nil
}

func (*machine) CheckFlags(ctx context.Context, p cluster.Program, config v1alpha1.EtcdConfig) error {
	return CheckFlags(ctx, p.Path, p.Version, config)
}

func (m *machine) PinOf(r cluster.Revision) cluster.Program {
	return cluster.Program{Path: pinPath(m.dir, cmp.Or(r.Config.Binary, r.Config.Image), r.Version), Image: r.Config.Image}
}

func (m *machine) DamagedPins() (damaged []string) {
	entries, _ := os.ReadDir(m.dir.Pinned()) // There may be none.
	for _, e := range entries {
		if path := filepath.Join(m.dir.Pinned(), e.Name(), etcdName); noProgram(path) {
			damaged = append(damaged, path)
		}
	}
	return damaged
}

// noProgram reports whether a file is empty, overwritten at the start, or cut short.
func noProgram(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	head, readErr := io.ReadAll(io.LimitReader(f, 64))
	info, statErr := f.Stat()
	if readErr != nil || statErr != nil || bytes.HasPrefix(head, []byte("#!")) {
		return false
	}
	program, err := elf.NewFile(f)
	return err != nil || slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Off+p.Filesz > uint64(info.Size()) })
}

// LookAtKeeper returns for how many looks in a row the keeper has not run. Every
// keeper, of any level, wakes once a second, so one whose threads never run is frozen.
// Counting looks, not time, a machine that was suspended finds nothing frozen.
func (m *machine) LookAtKeeper() int {
	now := activityOf(m.pid)
	// Proving that a process is the keeper costs more than the rest of an idle second.
	if now.started == 0 || now.started != m.last.started || now.ran == m.last.ran || now.stopped {
		if pid := findKeeper(m.dir, m.pid); pid != m.pid {
			m.pid, m.last, m.still = pid, activityOf(pid), 0
			return 0
		}
	}
	if m.pid != 0 && (now.stopped || now.ran != 0 && now.ran == m.last.ran) {
		m.still++
	} else {
		m.still = 0
	}
	m.last = now
	return m.still
}

// KillKeeper ends the keeper that was last looked at, and its etcd with it.
func (m *machine) KillKeeper() error {
	m.still = 0
	return signalKeeper(m.pid, m.dir, syscall.SIGKILL)
}

// activity is what the kernel knows of a process, or zero if there is none.
type activity struct {
	// started tells it from an earlier one with its PID.
	started uint64
	// ran is the processor time of all its threads, to the nanosecond.
	ran int64
	// stopped is set by a signal or a debugger.
	stopped bool
}

func activityOf(pid int) activity {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return activity{}
	}
	stat, err := proc.Stat()
	var ran unix.Timespec
	// This is the ID that clock_getcpuclockid(3) gives.
	if err != nil || unix.ClockGettime(int32(^pid<<3|2), &ran) != nil { //nolint:gosec // A PID has 22 bits.
		return activity{}
	}
	return activity{stat.Starttime, ran.Nano(), stat.State == "T" || stat.State == "t"}
}
