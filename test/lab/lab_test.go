//go:build cluster

package lab

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/test/support/harness"
	"quorate.dev/quorate/test/support/stock"
	"quorate.dev/quorate/tools/ociimage"
)

const (
	// patience bounds every wait. The kubelet alone may take minutes on a busy machine.
	patience = 5 * time.Minute

	cli = "/var/lib/quorate/bin/quorate"
)

// node is one of the lab's machines, n1 to n9.
type node string

const (
	n1, n2, n3, n4, n5 node = "n1", "n2", "n3", "n4", "n5"
	// hub is the network of the bridge and the load balancer.
	hub node = "hub"
)

// topologyVariable chooses among the set-ups that lab.sh describes.
const topologyVariable = "LAB_TOPOLOGY"

// ip is the address of the node's etcd and API server.
func (n node) ip() string {
	if os.Getenv(topologyVariable) == "ipv6" {
		return "fd77::1" + string(n[1:])
	}
	return "10.77.0.1" + string(n[1:])
}

// at returns HOST:PORT of one of the node's ports.
func (n node) at(port string) string { return net.JoinHostPort(n.ip(), port) }

// lab is the running cluster, as one test sees it.
type lab struct {
	testing.TB

	dir string
}

// start installs the lab and brings up a cluster of the given size. If LAB_DIR
// names a lab that is up, it is used as it is, and stays.
func start(tb testing.TB, size int) lab {
	tb.Helper()
	l := lab{tb, os.Getenv("LAB_DIR")}
	if _, err := os.Stat(filepath.Join(l.dir, "nodes")); l.dir == "" || err != nil {
		var err error
		l.dir, err = os.MkdirTemp("", "quorate-lab-")
		harness.Check(tb, err)
		tb.Cleanup(func() {
			l.must(l.script("down"))
			harness.Check(tb, os.RemoveAll(l.dir))
		})
		l.must(l.script("install", stock.Etcd(tb, stock.V36), stock.Etcdctl(tb)))
		l.must(l.script("up", strconv.Itoa(size)))
	}
	l.must(l.script("image", "etcd:"+etcdTag(stock.V37), stock.Etcd(tb, stock.V37)))
	l.loadQuorate(l.image(), harness.Binary(l))
	// The release stays, for the stages that upgrade it.
	installed, err := l.kubectl("-n", manifests.Namespace, "get", "daemonset", manifests.Operator, "-o", "jsonpath={.spec.template.spec.containers[0].image}")
	if err == nil && installed != l.releaseImage() {
		l.install(l.image())
	}
	return l
}

// image is that of the quorate under test.
func (l lab) image() string { return l.imageOf(harness.Binary(l)) }

// imageOf names an image after its binary, so that a lab that is used again runs the new one.
func (l lab) imageOf(program string) string { return "localhost/lab/quorate:" + l.checksum(program) }

func (l lab) checksum(path string) string {
	l.Helper()
	data, err := os.ReadFile(path)
	harness.Check(l, err)
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(data))
}

func etcdTag(r stock.Release) string   { return string(r) + "-0" }
func etcdImage(r stock.Release) string { return "localhost/lab/etcd:" + etcdTag(r) }

func (l lab) loadQuorate(image, program string) {
	l.Helper()
	archive := filepath.Join(l.TempDir(), filepath.Base(strings.ReplaceAll(image, ":", "_"))+".tar")
	harness.Check(l, ociimage.WriteArchive(archive, image, ociimage.Binary{Arch: runtime.GOARCH, Path: program}))
	l.must(l.script("load", archive))
}

// run runs a program, and returns what it printed.
func (l lab) run(stdin string, argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), "LAB_DIR="+l.dir)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = strings.NewReader(stdin), &stdout, &stderr, time.Second
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", strings.Join(argv, " "), err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}

func (l lab) must(out string, err error) string {
	l.Helper()
	harness.Check(l, err)
	return out
}

func (l lab) script(args ...string) (string, error) {
	return l.run("", append([]string{"./lab.sh"}, args...)...)
}

// on runs a command in a node.
func (l lab) on(n node, argv ...string) (string, error) {
	return l.script(append([]string{"exec", string(n)}, argv...)...)
}

func (l lab) quorate(n node, args ...string) (string, error) {
	return l.on(n, append([]string{cli}, args...)...)
}

func (l lab) kubectl(args ...string) (string, error) {
	return l.on(hub, append([]string{"kubectl"}, args...)...)
}

// apply is `kubectl apply`.
func (l lab) apply(yaml string) (string, error) {
	return l.run(yaml, "./lab.sh", "exec", string(hub), "kubectl", "apply", "-f", "-")
}

// path returns where a file of a node's lies on the host.
func (l lab) path(n node, file string) string {
	return filepath.Join(l.dir, "nodes", string(n), "root", file)
}

func (l lab) read(n node, file string) string {
	l.Helper()
	data, err := os.ReadFile(l.path(n, file))
	harness.Check(l, err)
	return string(data)
}

func (l lab) write(n node, file, text string) {
	l.Helper()
	harness.Check(l, os.WriteFile(l.path(n, file), []byte(text), 0o600))
}

// proc returns the host's /proc entry of a node's init, or nothing if the node is off.
func (l lab) proc(n node) string {
	data, _ := os.ReadFile(filepath.Join(l.dir, "nodes", string(n), "pid"))
	pid, _, _ := strings.Cut(string(data), " ")
	if _, err := os.Stat("/proc/" + pid + "/ns/net"); err != nil {
		return ""
	}
	return "/proc/" + pid
}

// nodes returns the nodes that are powered on.
func (l lab) nodes() []node {
	var on []node
	for i := 1; i <= 9; i++ {
		if n := node("n" + strconv.Itoa(i)); l.proc(n) != "" {
			on = append(on, n)
		}
	}
	return on
}

// others returns the nodes that are powered on, but for one.
func (l lab) others(but node) []node {
	return slices.DeleteFunc(l.nodes(), func(n node) bool { return n == but })
}

// process is a program that runs in a node.
type process struct {
	PID  string
	Args []string
}

// processes returns a node's processes whose command line starts with the given program and words.
func (l lab) processes(n node, program string, words ...string) []process {
	files, _ := filepath.Glob(l.proc(n) + "/root/proc/[0-9]*/cmdline")
	var found []process
	for _, file := range files {
		data, _ := os.ReadFile(file)
		args := strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
		if filepath.Base(args[0]) == program && len(args) > len(words) && slices.Equal(args[1:1+len(words)], words) {
			found = append(found, process{filepath.Base(filepath.Dir(file)), args[1:]})
		}
	}
	return found
}

func (l lab) signal(n node, p process, name string) {
	l.Helper()
	l.must(l.on(n, "sh", "-c", "kill -"+name+" "+p.PID))
}

// running returns the one process of a program on every node that is on.
func (l lab) running(program string, words ...string) map[node]process {
	l.Helper()
	all := map[node]process{}
	l.await("one "+program+" runs on each node", func() error {
		for _, n := range l.nodes() {
			found := l.processes(n, program, words...)
			if len(found) != 1 {
				return fmt.Errorf("%s has %d", n, len(found))
			}
			all[n] = found[0]
		}
		return nil
	})
	return all
}

// dial connects from the hub, which has no route out of the lab.
func (l lab) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = l.inHub(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// inHub calls open in the hub's network, where the sockets that it makes then stay.
func (l lab) inHub(open func() error) (err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		// Never unlocked, so the thread ends with the goroutine.
		runtime.LockOSThread()
		var ns *os.File
		if ns, err = os.Open(l.proc(hub) + "/ns/net"); err != nil {
			return
		}
		defer ns.Close()
		if err = unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err == nil {
			err = open()
		}
	}()
	<-done
	return err
}

// await waits until check returns nil.
func (l lab) await(what string, check func() error) {
	l.Helper()
	for began := time.Now(); ; time.Sleep(min(50*time.Millisecond+time.Since(began)/50, time.Second)) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(began) > patience {
			l.Fatalf("waited %v in vain until %s: %v", patience, what, err)
		}
	}
}

// diagnose logs what every node says of itself.
func (l lab) diagnose() {
	for _, n := range l.nodes() {
		status, err := l.quorate(n, "status")
		l.Logf("quorate status on %s (%v):\n%s", n, err, status)
		for _, pod := range []string{"kube-system_quorate-agent-*", "quorate-system_quorate-operator-*"} {
			logs, _ := filepath.Glob(l.path(n, "/var/log/pods/"+pod+"/*/*.log"))
			for _, file := range logs {
				data, _ := os.ReadFile(file)
				lines := strings.SplitAfter(string(data), "\n")
				l.Logf("%s:\n%s", file, strings.Join(lines[max(0, len(lines)-15):], ""))
			}
		}
	}
}
