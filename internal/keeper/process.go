package keeper

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"quorate.dev/quorate/internal/etcd/etcdflags"
)

// grace is how long etcd gets to stop by itself. With a watch open it would take
// 7 s, and it has already synced all that it acknowledged.
const grace = 300 * time.Millisecond

const notifySocket = "notify.sock"

// process is one run of etcd.
type process struct {
	cmd *exec.Cmd
	// serving is closed when etcd says that it serves, and exited when it has ended.
	serving, exited chan struct{}
}

// spawn starts etcd in dir. etcd tells when it serves as it would tell systemd,
// which takes no polling and opens no connection to it.
func spawn(dir, path string, args []string, output *os.File) (*process, error) {
	notices, err := listenForNotice(dir)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(context.Background(), path, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, output, output
	cmd.Env = append(etcdflags.Environment(os.Environ()), "NOTIFY_SOCKET="+notifySocket)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	p := &process{cmd: cmd, serving: make(chan struct{}), exited: make(chan struct{})}

	started := make(chan error)
	go func() {
		defer close(p.exited)
		defer notices.Close()
		// Pdeathsig fires when the thread that forked ends, so keep it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	go func() {
		if _, err := notices.Read(make([]byte, 64)); err == nil {
			close(p.serving)
		}
	}()
	return p, nil
}

// listenForNotice goes through a descriptor, since dir may be too long for the
// address of a socket.
func listenForNotice(dir string) (*net.UnixConn, error) {
	_ = os.Remove(filepath.Join(dir, notifySocket))
	d, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	return net.ListenUnixgram("unixgram", &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", d.Fd(), notifySocket)})
}

func (p *process) pid() int { return p.cmd.Process.Pid }

// stop returns once etcd has ended.
func (p *process) stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(grace):
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}

// signalled reports whether the process, which has ended, was ended from outside.
func (p *process) signalled() bool { return !p.cmd.ProcessState.Exited() }
