package foreign

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"quorate.dev/quorate/internal/sys/pace"
)

const (
	// drain is how long etcd gets after SIGTERM. With a watch open it would take
	// 7 s, and its log is durable at every moment.
	drain = 300 * time.Millisecond
	poll  = 10 * time.Millisecond
)

// Process names a process for good, although its ID may be used again.
type Process struct {
	PID int `json:"pid"`
	// Started is in clock ticks since boot.
	Started uint64 `json:"started"`
}

func stat(pid int) (procfs.ProcStat, error) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return p.Stat()
}

// Alive reports whether the process still runs. Its first thread turns zombie
// before the others have let go of its files and ports.
func (p Process) Alive() bool {
	s, err := stat(p.PID)
	return err == nil && s.Starttime == p.Started && (s.State != "Z" || s.NumThreads > 1)
}

// Younger reports whether the process was started after this one.
func (p Process) Younger() bool {
	self, err := stat(os.Getpid())
	return err == nil && p.Started > self.Starttime
}

func (p Process) path(name string) string { return filepath.Join("/proc", strconv.Itoa(p.PID), name) }

// Executable is a path from which the running program can be read, even if its
// file has been replaced or lies in a container.
func (p Process) Executable() string { return p.path("exe") }

func (p Process) signal(sig syscall.Signal) error {
	// FindProcess holds a pidfd, so the check below is of the process signalled.
	handle, err := os.FindProcess(p.PID)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Release() }()
	if !p.Alive() {
		return nil
	}
	if err := handle.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("cannot stop process %d: %w", p.PID, err)
	}
	return nil
}

// Stop ends the process, and returns once it is gone.
func (p Process) Stop(ctx context.Context) error {
	if err := p.signal(syscall.SIGTERM); err != nil {
		return err
	}
	grace, cancel := context.WithTimeout(ctx, drain)
	defer cancel()
	if p.wait(grace) == nil {
		return nil
	}
	return p.kill(ctx)
}

func (p Process) kill(ctx context.Context) error {
	if err := p.signal(syscall.SIGKILL); err != nil {
		return err
	}
	return p.wait(ctx)
}

func (p Process) wait(ctx context.Context) error {
	for p.Alive() {
		if !pace.Sleep(ctx, poll) {
			return fmt.Errorf("process %d does not end: %w", p.PID, ctx.Err())
		}
	}
	return nil
}

// Named returns the running processes whose program has the given name.
func Named(name string) []Process {
	return matching(func(s procfs.ProcStat) bool { return s.Comm == name })
}

func children(pid int) []Process {
	return matching(func(s procfs.ProcStat) bool { return s.PPID == pid })
}

func matching(match func(procfs.ProcStat) bool) []Process {
	all, _ := procfs.AllProcs() // Without /proc there is nothing to find.
	var found []Process
	for _, p := range all {
		if s, err := p.Stat(); err == nil && s.State != "Z" && match(s) {
			found = append(found, Process{s.PID, s.Starttime})
		}
	}
	return found
}

// Listening returns the processes that listen at HOST:PORT, of those that this
// process may look into.
func Listening(ctx context.Context, address string) []Process {
	const stateListen = 0x0a
	host, port, _ := net.SplitHostPort(address)             // No port matches nothing.
	ips, _ := net.DefaultResolver.LookupIP(ctx, "ip", host) // A wildcard listener needs none.
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	// A kernel may lack either family.
	v4, _ := fs.NetTCP()  //nolint:staticcheck // Its successor needs a kernel module that a host may lack.
	v6, _ := fs.NetTCP6() //nolint:staticcheck // As above.
	var sockets []string
	for _, s := range slices.Concat(v4, v6) {
		if s.St == stateListen && strconv.FormatUint(s.LocalPort, 10) == port &&
			(s.LocalAddr.IsUnspecified() || slices.ContainsFunc(ips, s.LocalAddr.Equal)) {
			sockets = append(sockets, fmt.Sprintf("socket:[%d]", s.Inode))
		}
	}
	if len(sockets) == 0 {
		return nil
	}
	holds := func(s procfs.ProcStat) bool {
		return slices.ContainsFunc(openFiles(s.PID), func(f string) bool { return slices.Contains(sockets, f) })
	}
	// Reading every process's descriptors takes seconds on a busy host.
	if found := matching(func(s procfs.ProcStat) bool { return strings.Contains(s.Comm, "etcd") && holds(s) }); len(found) > 0 {
		return found
	}
	return matching(holds)
}

func openFiles(pid int) []string {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return nil
	}
	files, _ := p.FileDescriptorTargets() // Another user's are not ours to see.
	return files
}

// DataDir returns the data directory that the process has open, or nothing if
// it is no etcd.
func (p Process) DataDir() string {
	for _, file := range openFiles(p.PID) {
		if dir, ok := strings.CutSuffix(file, "/member/snap/db"); ok {
			return dir
		}
	}
	return ""
}

// Parent returns the process's parent, and its arguments.
func (p Process) Parent() (Process, []string, error) {
	own, err := stat(p.PID)
	if err != nil {
		return Process{}, nil, err
	}
	s, err := stat(own.PPID)
	if err != nil {
		return Process{}, nil, err
	}
	parent := Process{s.PID, s.Starttime}
	args, err := parent.strings("cmdline")
	return parent, args, err
}

// Args returns the command line.
func (p Process) Args() ([]string, error) { return p.strings("cmdline") }

func (p Process) strings(file string) ([]string, error) {
	data, err := os.ReadFile(p.path(file))
	return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00"), err
}

// View returns a path to what the process sees at the given one.
func (p Process) View(path string) string {
	if !filepath.IsAbs(path) {
		return p.path("cwd") + "/" + path
	}
	return p.path("root") + path
}

// StartTime returns when the process started, to within a second.
func (p Process) StartTime() (time.Time, error) {
	s, err := stat(p.PID)
	if err != nil {
		return time.Time{}, err
	}
	seconds, err := s.StartTime()
	return time.UnixMilli(int64(seconds * 1000)), err
}

// Defines reports whether the etcd that the process runs has the named flag. Its
// help text leaves some out.
func (p Process) Defines(ctx context.Context, flag string) bool {
	cmd := exec.CommandContext(ctx, p.Executable(), "--"+flag+"=", "--version")
	cmd.Env = []string{}
	out, _ := cmd.CombinedOutput() // The empty value is refused more often than not.
	return !strings.Contains(string(out), "flag provided but not defined")
}
