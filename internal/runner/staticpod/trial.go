package staticpod

import (
	"fmt"
	"time"

	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/internal/store"
)

// trial is a change of the pod's image that has not been seen to come up.
type trial struct {
	Run      int64     `json:"run"`
	Revision int64     `json:"revision"`
	From     string    `json:"from"`
	To       string    `json:"to"`
	Began    time.Time `json:"began"`
	// Failed is set once the manifest goes back to From.
	Failed bool `json:"failed,omitempty"`
}

func (r *Runner) trialFile() string { return r.Dir.Path("keeper", "pod.json") }

// servingImage returns the image of the etcd that serves under the orders, or nothing.
func servingImage(o cluster.Orders, k cluster.KeeperStatus) string {
	switch {
	case k.State != cluster.KeeperRunning || k.Run != o.Run:
		return ""
	case k.Revision == o.Etcd.Revision:
		return o.Etcd.Image
	case o.Fallback != nil && k.Revision == o.Fallback.Revision:
		return o.Fallback.Image
	}
	return ""
}

// follow returns the image that the manifest should name in place of current.
func (r *Runner) follow(o cluster.Orders, current string) (string, error) {
	t, err := store.Load[trial](r.trialFile())
	if err != nil {
		return "", err
	}
	serving := servingImage(o, r.status())
	switch {
	case t == nil:
	case t.Failed && t.Run == o.Run:
		return t.From, nil
	case t.Failed || r.runningImage() == t.To:
		return current, store.Remove(r.trialFile())
	case time.Since(t.Began).Abs() > r.Patience:
		t.Failed = true
		return t.From, store.Save(r.trialFile(), t)
	default:
		return t.To, nil
	}
	if serving == "" || serving == current {
		return current, nil
	}
	return serving, store.Save(r.trialFile(), trial{Run: o.Run, Revision: o.Etcd.Revision, From: current, To: serving, Began: time.Now()})
}

// Judge corrects a keeper's status for what only the runner knows. A restart is
// not over while the pod has yet to be replaced, and has failed if the new pod
// never came up.
func (r *Runner) Judge(o cluster.Orders, k cluster.KeeperStatus) cluster.KeeperStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	want := servingImage(o, k)
	if t, _ := store.Load[trial](r.trialFile()); t != nil && t.Failed && t.Run == o.Run { // Ensure reports a damaged file.
		want = t.From
		k.Reverted = &cluster.Reversion{Run: t.Run, Revision: t.Revision, Cause: fmt.Sprintf("the kubelet did not start etcd's pod with the image %s in %s", t.To, r.Patience)}
	}
	if k.State == cluster.KeeperRunning && want != "" && r.runningImage() != want {
		k.State, k.Reason = cluster.KeeperStarting, "the kubelet is replacing its pod"
	}
	return k
}

// Replacing reports whether a new pod is awaited.
func (r *Runner) Replacing() bool {
	t, _ := store.Load[trial](r.trialFile()) // Ensure reports a damaged file.
	return t != nil && !t.Failed
}
