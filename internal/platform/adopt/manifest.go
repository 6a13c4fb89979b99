package adopt

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/platform/process"
	"quorate.dev/quorate/internal/platform/staticpod"
	"quorate.dev/quorate/internal/sys/foreign"
	"quorate.dev/quorate/internal/sys/pace"
	"quorate.dev/quorate/internal/sys/store"
)

// manifestSource is a member in a static pod that another tool wrote.
type manifestSource struct {
	*Host
	Pod *staticpod.Runner
}

func (manifestSource) supervised() bool { return true }
func (s manifestSource) expected() bool { return s.Pod.Foreign() != nil }

func (s manifestSource) inspect(_ context.Context, m *Member, config *v1alpha1.EtcdConfig) (string, error) {
	if err := staticpod.Shadow(s.Pod.Kubeadm); err != nil {
		return "", err
	}
	pod := s.Pod.Foreign()
	if pod == nil {
		return "", fmt.Errorf("%s is not a plain etcd manifest: write one with `kubeadm init phase etcd local`", s.Pod.Manifest())
	}
	if !runsAs(m.command, pod) {
		return "", fmt.Errorf("the etcd that runs is not the one in %s: wait for the kubelet, or see why it does not apply that file", s.Pod.Manifest())
	}
	if err := cmp.Or(kubeadm.CheckRoot(pod), checkPodTransport(m.settings)); err != nil {
		return "", err
	}
	if int(m.command.UID) != os.Geteuid() {
		return "", fmt.Errorf("etcd's image runs it as user %d, who cannot read quorate's files: set runAsUser to 0 in %s", m.command.UID, s.Pod.Manifest())
	}
	if err := checkProbeURL(listenersOf(flagsIn(pod)).Metrics, s.Address); err != nil {
		return "", err
	}
	tls := s.Layout
	for _, want := range [][2]string{
		{"trusted-ca-file", tls.CA}, {"cert-file", tls.Server.Cert}, {"key-file", tls.Server.Key},
		{"peer-cert-file", tls.Peer.Cert}, {"peer-key-file", tls.Peer.Key},
	} {
		if path := m.path(want[0]); !staticpod.SameCertificate(path, want[1]) {
			return "", fmt.Errorf("etcd's --%s is %s, and quorate keeps kubeadm's usual %s: move it there, or make pki a link to kubeadm's certificatesDir", want[0], path, want[1])
		}
	}
	config.Image, m.manifest = pod.Spec.Containers[0].Image, keyOf(pod)
	// An etcd that is older than its manifest may come from an earlier image.
	started, startErr := m.process.StartTime()
	if info, err := os.Stat(s.Pod.Manifest()); err == nil && startErr == nil && started.After(info.ModTime()) {
		if err := s.Pod.Seed(config.Image, m.process.Executable()); err != nil {
			return "", err
		}
	}
	return "rewrite " + s.Pod.Manifest(), nil
}

// checkProbeURL refuses an etcd that the kubelet could not probe where the guard
// pods, and a released manifest, tell it to.
func checkProbeURL(metricsURLs []string, address cluster.Address) error {
	want := "http://" + address.EtcdHealth()
	port := want[strings.LastIndexByte(want, ':'):]
	reaches := func(url string) bool {
		// etcd takes localhost for IPv4's, and either wildcard for both families.
		return slices.Contains([]string{want, "http://0.0.0.0" + port, "http://[::]" + port}, url) || url == "http://localhost"+port && !strings.Contains(want, "[")
	}
	if len(metricsURLs) > 0 && !slices.ContainsFunc(metricsURLs, reaches) {
		return fmt.Errorf("etcd's --listen-metrics-urls must include %s, where the kubelet probes it: add that", want)
	}
	return nil
}

// runsAs reports whether a process has the flags of a manifest. Their values may
// name variables, which the kubelet expands.
func runsAs(c foreign.Command, pod *corev1.Pod) bool {
	return maps.EqualFunc(foreign.ParseArgs(c.Args[1:]), flagsIn(pod),
		func(running, written string) bool { return running == written || strings.Contains(written, "$") })
}

func flagsIn(pod *corev1.Pod) foreign.Settings {
	c := &pod.Spec.Containers[0]
	return foreign.ParseArgs(slices.Concat(c.Command[min(1, len(c.Command)):], c.Args))
}

func keyOf(pod *corev1.Pod) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(pod.Spec.Containers[0].String())))
}

func (s manifestSource) remember(ctx context.Context) (*original, error) {
	if s.Pod.Foreign() == nil {
		return new(original), nil // kubeadm has rolled its own change back, or there is no manifest.
	}
	manifest, err := os.ReadFile(s.Pod.Manifest())
	if err != nil {
		return nil, err
	}
	o := &original{Manifest: manifest}
	if running := s.listening(ctx); len(running) > 0 {
		o.Process = running[0]
	}
	return o, cmp.Or(staticpod.Shadow(s.Pod.Kubeadm), store.OS.WriteFile(s.Dir.Path("adopted", "etcd.yaml"), manifest, 0o600))
}

func (s manifestSource) stop(ctx context.Context, o *original, orders cluster.Orders) error {
	pod, free := s.Pod.Foreign(), func(a cluster.Address) bool { return process.PortFree(a.String()) == nil }
	ports := []cluster.Address{s.Address}
	if !free(s.Address.Local()) {
		ports = append(ports, s.Address.Local())
	}
	if err := cmp.Or(s.settle(), s.Pod.Wrap(orders)); err != nil {
		return err
	}
	// The kubelet would let etcd drain for 7 s at each port. Stopping it before the kubelet
	// has read the new manifest would only have the old pod restarted.
	for end := time.Now().Add(s.Pod.Patience); o.Process.Alive() && !slices.ContainsFunc(ports, free); {
		if time.Now().After(end) {
			return errors.New("the kubelet did not stop etcd's pod: see that it runs")
		}
		if !pace.Sleep(ctx, poll) {
			return ctx.Err()
		}
	}
	if err := o.Process.Stop(ctx); err != nil {
		return err
	}
	// Another version could convert the data, and then the original could not be put back.
	if pod != nil && pod.Spec.Containers[0].Image == orders.Etcd.Image && !slices.ContainsFunc(orders.Peers, func(a cluster.Address) bool { return a != orders.Address }) {
		go s.bridge(ctx, orders)
	}
	return nil
}

func (s manifestSource) putBack(_ context.Context, o *original, _ cluster.Orders) error {
	kubeadm.AwaitKubelet()
	if o.Manifest == nil || s.Pod.Foreign() != nil {
		return nil
	}
	return store.OS.WriteFile(s.Pod.Manifest(), o.Manifest, 0o600)
}

func (s manifestSource) release(ctx context.Context, orders cluster.Orders, list *cluster.MemberList, _ string) error {
	if err := awaitOperator(ctx, s.Dir, list); err != nil {
		return err
	}
	orders = orders.WithTLS(s.Pod.AsMounted(orders.TLS))
	args, err := process.Arguments(ctx, orders, list)
	if err != nil {
		return err
	}
	if err := s.Pod.Unwrap(orders, args); err != nil {
		return err
	}
	// What quorate wrote is not to be imported if the release is called off.
	return s.settle()
}

// clientURLs has a new member listen on loopback, where the API server looks for it.
func (s manifestSource) clientURLs() []string {
	if loopback := s.Address.Local(); loopback != s.Address {
		return []string{loopback.ClientURL(), s.Address.ClientURL()}
	}
	return nil
}

// shape gives another tool's manifest the last word on the listeners, unless it is
// for another address or leaves them to the kubelet to spell.
func (s manifestSource) shape(site *Site) {
	if pod := s.Pod.Foreign(); pod != nil {
		flags := flagsIn(pod)
		listen := listenersOf(flags)
		if flags["initial-advertise-peer-urls"] == s.Address.PeerURL() && !strings.Contains(fmt.Sprint(listen), "$") {
			site.Address, site.Listen = s.Address, listen
		}
	}
}

// settle takes the manifest as it now is for the one that later ones are compared with.
func (s manifestSource) settle() error {
	pod := s.Pod.Foreign()
	if pod == nil {
		return nil
	}
	site, err := s.site()
	if err != nil {
		return err
	}
	if site.Config, err = configIn(pod); err != nil {
		return err
	}
	site.Manifest = keyOf(pod)
	return site.Save(s.Dir)
}

func configIn(pod *corev1.Pod) (v1alpha1.EtcdConfig, error) {
	settings := flagsIn(pod)
	if settings["wal-dir"] != "" {
		return v1alpha1.EtcdConfig{}, checkPodTransport(settings)
	}
	if err := checkFlags(settings); err != nil {
		return v1alpha1.EtcdConfig{}, err
	}
	config, err := configOf(settings, filepath.Clean)
	config.Image = pod.Spec.Containers[0].Image
	return config, err
}

// watch says whether another tool has written etcd's manifest, whether it is
// done, and what it changed.
func (s manifestSource) watch(ctx context.Context, target *cluster.Revision, known *cluster.Import) (h cluster.Handover) {
	pod := s.Pod.Foreign()
	// Even before it has written a manifest, kubeadm may be about to stop this member.
	if len(foreign.Named("kubeadm")) > 0 {
		h.Busy = "kubeadm is running there"
	} else if kubeadm.KubeletIsStarting() {
		h.Busy = "its kubelet has just started"
	}
	if h.Foreign = pod != nil; !h.Foreign || h.Busy != "" {
		return h
	}
	site, err := s.loadSite()
	if err == nil && site != nil && site.Manifest == keyOf(pod) {
		return h
	}
	if known != nil && known.Key == keyOf(pod) && known.Base == target.Number {
		h.Import = known
	} else if err == nil {
		h.Import, err = s.changes(ctx, pod, cmp.Or(site, new(Site)).Config, target)
	}
	if err != nil {
		h.Import, h.Busy = nil, "its manifest cannot be imported: "+err.Error()
	}
	return h
}

func (s manifestSource) changes(ctx context.Context, pod *corev1.Pod, before v1alpha1.EtcdConfig, target *cluster.Revision) (*cluster.Import, error) {
	after, err := configIn(pod)
	if err := cmp.Or(kubeadm.CheckRoot(pod), err); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second) // A pull goes on, and is asked after again.
	defer cancel()
	m := &cluster.Import{Key: keyOf(pod), Base: target.Number}
	m.Config, m.Version, err = imported(ctx, target, before, after, s.Pod.Check)
	return m, err
}
