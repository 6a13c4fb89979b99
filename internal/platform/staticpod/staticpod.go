// Package staticpod runs the keeper as the command of kubeadm's etcd pod.
//
// The keeper runs a pinned copy of the image's etcd. So a new image, like any
// other change, is first tried inside the running pod, where the keeper can undo
// it in a second. Only once it serves, and the planner agrees to a second stop,
// does the manifest follow.
package staticpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/etcd/etcdflags"
	"quorate.dev/quorate/internal/node/keeper"
	"quorate.dev/quorate/internal/pki"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/platform/runner"
	"quorate.dev/quorate/internal/sys/foreign"
	"quorate.dev/quorate/internal/sys/pace"
	"quorate.dev/quorate/internal/sys/store"
)

const (
	poll            = 20 * time.Millisecond
	stoppedManifest = "stopped-pod.yaml"
)

// Runner is the static pod runner. It must see the host's processes.
type Runner struct {
	Dir     store.Dir
	Kubeadm kubeadm.Dir
	// Patience is how long the kubelet gets to start a pod. It spends 34 s on an
	// API server that is down.
	Patience time.Duration

	born  time.Time
	pins  *runner.Pins
	pulls singleflight.Group

	mu sync.Mutex
	// keeper is the process last seen, and keeperImage the image of its pod.
	keeper      foreign.Process
	keeperImage string
	// orders are those that Ensure was last given.
	orders cluster.Orders
	// postponed is the run that ends without a new pod.
	postponed int64
}

// New returns the runner of a kubeadm node.
func New(dir store.Dir, kube kubeadm.Dir) *Runner {
	return &Runner{Dir: dir, Kubeadm: kube, Patience: 90 * time.Second, born: time.Now(), postponed: -1, pins: runner.NewPins(dir)}
}

// Manifest is the path of etcd's manifest.
func (r *Runner) Manifest() string { return r.Kubeadm.Manifest(kubeadm.Etcd) }

// read returns etcd's manifest, or nil if there is none.
func (r *Runner) read() (*corev1.Pod, error) {
	pod, err := kubeadm.ReadPod(r.Manifest())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return pod, err
}

// Foreign returns etcd's manifest if another tool wrote it.
func (r *Runner) Foreign() *corev1.Pod {
	if pod, _ := r.read(); pod != nil && wrappedImage(pod) == "" { // Trouble reports one that cannot be read.
		return pod
	}
	return nil
}

// Trouble says what a person must mend among the manifests, if anything.
func (r *Runner) Trouble() error {
	pod, err := r.read()
	if err != nil || pod == nil {
		return err
	}
	if ours, named := wrappedImage(pod), pod.Spec.Containers[0].Image; ours != "" && ours != named {
		return fmt.Errorf("%s was edited to name the image %s, but etcd comes from %s: set spec.etcd.image instead", r.Manifest(), named, ours)
	}
	return Shadow(r.Kubeadm)
}

func (r *Runner) image(config v1alpha1.EtcdConfig) (string, error) {
	if config.Binary != "" {
		return "", errors.New("spec.etcd.binary is for plain hosts; on a kubeadm node, set spec.etcd.image")
	}
	if config.Image != "" {
		return config.Image, nil
	}
	pod, err := r.read()
	if pod == nil {
		return "", cmp.Or(err, errors.New("no etcd pod runs on this node yet, so spec.etcd.image must name an image"))
	}
	return cmp.Or(wrappedImage(pod), pod.Spec.Containers[0].Image), nil
}

// Check implements platform.Runner. It has the kubelet pull the image.
func (r *Runner) Check(ctx context.Context, config v1alpha1.EtcdConfig) (version cluster.Version, err error) {
	if config.Plaintext != (v1alpha1.Plaintext{}) {
		return version, errors.New("spec.etcd.plaintext is for plain hosts")
	}
	image, err := r.image(config)
	if err != nil {
		return version, err
	}
	// The caller is to learn the cause before its own call times out.
	pull, cancel := context.WithTimeout(ctx, r.Patience/2)
	defer cancel()
	binary, err := r.fetch(pull, image)
	if err != nil {
		return version, err
	}
	if version, err = runner.VersionOf(ctx, binary); err != nil {
		return version, fmt.Errorf("the etcd of the image %s must be a static program: %w", image, err)
	}
	return version, runner.CheckFlags(ctx, binary, version, config)
}

// Prepare implements platform.Runner.
func (r *Runner) Prepare(ctx context.Context, revision cluster.Revision) (p cluster.Program, err error) {
	p.Revision, p.Version = revision.Number, revision.Version
	if p.Flags, err = etcdflags.For(revision.Config, revision.Version); err != nil {
		return p, err
	}
	if p.Image, err = r.image(revision.Config); err != nil {
		return p, err
	}
	binary, err := r.fetch(ctx, p.Image)
	if err != nil {
		return p, err
	}
	p.Path, err = r.pins.Pin(ctx, p.Image, binary, revision.Version)
	return p, err
}

// Prune implements platform.Runner.
func (r *Runner) Prune(keep []cluster.Program) error {
	return errors.Join(r.pins.Prune(keep), r.pruneImages(keep))
}

// Ensure implements platform.Runner, but does not wait for the kubelet. It leaves
// another tool's manifest alone. Call it again whenever the keeper's status
// changes, and every few seconds.
func (r *Runner) Ensure(ctx context.Context, o cluster.Orders) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := r.orders
	r.orders = o
	pod, err := r.read()
	switch {
	case err != nil:
		return err
	case pod == nil && store.OS.Locked(r.Dir.KeeperLock()):
		return nil // kubeadm moves the old manifest away just before it puts its own there.
	case pod == nil && o.Etcd.Image == "":
		return nil // A spare that has no revision yet needs no pod.
	case pod == nil:
		return r.write(wrap(r.lastPod(), r.Dir, o, o.Etcd.Image))
	case wrappedImage(pod) == "":
		return nil
	}
	if restarts(last, o) {
		r.renewKeeper(ctx)
	}
	image, err := r.follow(o, wrappedImage(pod))
	// Any other difference, such as a person's edit, is no reason to restart etcd.
	if err != nil || image == wrappedImage(pod) && pod.Annotations[kubeadm.EtcdClientURLs] == o.Address.ClientURL() {
		return err
	}
	return r.write(wrap(pod, r.Dir, o, image))
}

// lastPod returns the pod that Stop removed, with what the user had set in it.
func (r *Runner) lastPod() *corev1.Pod {
	pod, _ := kubeadm.ReadPod(r.Dir.Path(stoppedManifest)) // A new node has none.
	return cmp.Or(pod, blankPod())
}

func (r *Runner) write(pod *corev1.Pod) error {
	_, err := kubeadm.WritePod(r.Manifest(), pod)
	return err
}

// Wrap makes the keeper the command of another tool's manifest.
func (r *Runner) Wrap(o cluster.Orders) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	pod, err := r.read()
	if err != nil || pod != nil && wrappedImage(pod) != "" {
		return err
	}
	return r.write(wrap(cmp.Or(pod, blankPod()), r.Dir, o, o.Etcd.Image))
}

// Unwrap leaves a plain manifest that runs etcd with the given arguments.
func (r *Runner) Unwrap(o cluster.Orders, args []string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	pod, err := r.read()
	if err != nil {
		return err
	}
	return r.write(unwrap(cmp.Or(pod, blankPod()), o, args))
}

// Stop implements platform.Runner. It leaves another tool's manifest alone.
func (r *Runner) Stop(ctx context.Context) error {
	kubeadm.AwaitKubelet()
	if pod, _ := r.read(); pod != nil && wrappedImage(pod) != "" { // One that cannot be read is not ours.
		_, err := kubeadm.WritePod(r.Dir.Path(stoppedManifest), pod)
		if err := errors.Join(err, store.OS.Remove(r.Manifest()), store.OS.Remove(r.trialFile())); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, r.Patience)
	defer cancel()
	for store.OS.Locked(r.Dir.KeeperLock()) {
		if !pace.Sleep(ctx, poll) {
			return fmt.Errorf("the kubelet has not stopped etcd's pod: %w", ctx.Err())
		}
	}
	return nil
}

// status returns the keeper's status, or an empty one.
func (r *Runner) status() cluster.KeeperStatus {
	status, _ := keeper.FilesIn(r.Dir).ReadStatus() // The agent reports a status that cannot be read.
	return *cmp.Or(status, new(cluster.KeeperStatus))
}

// Layout returns where kubeadm keeps the certificates.
func (r *Runner) Layout() pki.Layout {
	return pki.KubeadmLayout(r.Dir, filepath.Join(string(r.Kubeadm), "pki"))
}
