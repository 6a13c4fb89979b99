package staticpod

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/platform/runner"
	"quorate.dev/quorate/internal/sys/store"
)

const (
	pullPod = "quorate-pull-"
	// unusedFor is how long the copy of an image's etcd outlives its last use.
	unusedFor = time.Hour
)

func imageKey(image string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(image)))[:12] }

// copyOf is where the etcd of an image is kept.
func (r *Runner) copyOf(image string) string { return r.Dir.Path("images", imageKey(image), "etcd") }

// Seed takes an image's etcd from a process that runs it, which saves a pull pod.
func (r *Runner) Seed(image, executable string) error {
	if _, err := os.Stat(r.copyOf(image)); err == nil {
		return nil
	}
	return runner.CopyProgram(executable, r.copyOf(image))
}

// CopyEtcd is the pull pod's whole work: it copies its image's etcd to dest.
func CopyEtcd(dest string) error {
	path, err := exec.LookPath("etcd")
	if err != nil {
		return store.OS.WriteFile(dest+".missing", nil, 0o600)
	}
	return runner.CopyProgram(path, dest)
}

// fetch returns the copy of an image's etcd. To make it, the kubelet runs a pod
// of that image, so its registry credentials and mirrors apply, and the image is
// known to start here before anything stops.
func (r *Runner) fetch(ctx context.Context, image string) (string, error) {
	// Neither the pull pod nor the copy could run, and the image would get the blame.
	if err := store.CheckExecutable(program(r.Dir)); err != nil {
		return "", fmt.Errorf("etcd and its keeper run from copies in %s, but %w; mount it with the option exec, and then end the agent's process, whose container keeps the old options", r.Dir, err)
	}
	dest := r.copyOf(image)
	if _, err := os.Stat(dest); err == nil {
		return dest, os.Chtimes(filepath.Dir(dest), time.Time{}, time.Now())
	}
	// The pull belongs to no one caller: a later one finds it done.
	pulled := r.pulls.DoChan(image, func() (any, error) { return nil, r.pull(image, dest) })
	select {
	case result := <-pulled:
		return dest, result.Err
	case <-ctx.Done():
		return "", fmt.Errorf("the kubelet has not pulled and started the image %s yet: check its name, or try again once it is pulled", image)
	}
}

func (r *Runner) pull(image, dest string) (err error) {
	pod := criticalPod(pullPod+imageKey(image), image)
	pod.Spec.Containers[0].Command = quorateCommand(r.Dir, "copy-etcd", dest)
	pod.Spec.RestartPolicy = "OnFailure"
	// The kubelet does not run a finished pod again, and tells pods apart by their text.
	pod.Annotations = map[string]string{"quorate.dev/asked": time.Now().Format(time.RFC3339Nano)}
	kubeadm.Mount(&pod.Spec, stateVolume, string(r.Dir), false)
	grantHostFiles(pod)
	manifest := r.Kubeadm.Manifest(pod.Name)
	if err := store.OS.Remove(dest + ".missing"); err != nil {
		return err
	}
	if _, err := kubeadm.WritePod(manifest, pod); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.OS.Remove(manifest)) }()
	for end := time.Now().Add(r.Patience); time.Now().Before(end); time.Sleep(poll) {
		if _, err := os.Stat(dest); err == nil {
			return nil
		}
		if _, err := os.Stat(dest + ".missing"); err == nil {
			return fmt.Errorf("the image %s has no etcd on its PATH", image)
		}
	}
	return fmt.Errorf("the kubelet did not pull and start the image %s in %s: check its name, and that this node can pull it with no Secret", image, r.Patience)
}

// pruneImages removes old copies, and pull pods that an agent left when it died.
func (r *Runner) pruneImages(keep []cluster.Program) error {
	olderThan := func(age time.Duration, pattern string) []string {
		paths, _ := filepath.Glob(pattern) // The patterns are well formed.
		return slices.DeleteFunc(paths, func(path string) bool {
			info, err := os.Stat(path)
			return err != nil || time.Since(info.ModTime()) < age
		})
	}
	var errs []error
	for _, path := range slices.Concat(olderThan(unusedFor, r.Dir.Path("images", "*")), olderThan(time.Since(r.born), r.Kubeadm.Manifest(pullPod+"*"))) {
		if !slices.ContainsFunc(keep, func(p cluster.Program) bool { return imageKey(p.Image) == filepath.Base(path) }) {
			errs = append(errs, os.RemoveAll(path))
		}
	}
	return errors.Join(errs...)
}
