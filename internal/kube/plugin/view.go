package plugin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/remote"
	"quorate.dev/quorate/internal/sys/pace"
	"quorate.dev/quorate/internal/sys/words"
)

// views are the verbs that Kubernetes can answer without the gateway.
var views = map[string]func(context.Context, *app, kube, remote.Command) error{"status": viewStatus, "events": viewEvents}

func setting(c remote.Command, name, fallback string) string {
	if i := slices.IndexFunc(c.Flags, func(s remote.Setting) bool { return s.Name == name }); i >= 0 {
		return c.Flags[i].Value
	}
	return fallback
}

// show writes a value in a format. In text, tabs part the columns of a table.
func show[T any](w io.Writer, format string, value T, text func(io.Writer)) error {
	switch format {
	case "json":
		enc := json.NewEncoder(w)
		enc.SetIndent("", "  ")
		enc.SetEscapeHTML(false)
		return enc.Encode(value)
	case "text":
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		text(table)
		return table.Flush()
	}
	return misusef("--output must be text or json, not %q", format)
}

func row(w io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = words.Clean(cell)
	}
	fmt.Fprintln(w, strings.Join(cells, "\t"))
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func viewStatus(ctx context.Context, a *app, k kube, c remote.Command) error {
	watch := setting(c, "watch", "false") == "true"
	for last := ""; ; {
		etcd, err := k.etcd(ctx)
		var frame bytes.Buffer
		switch {
		case watch && ctx.Err() != nil:
			return nil
		case err != nil && (!watch || refused(err)):
			return err
		case err != nil:
			if err.Error() != last {
				a.sayf("quorate: %s", err)
			}
			last = err.Error()
		default:
			if err := show(&frame, setting(c, "output", "text"), etcd.Status, func(w io.Writer) { printStatus(w, etcd.Status) }); err != nil {
				return err
			}
			if frame.String() != last {
				last = frame.String()
				_, err = frame.WriteTo(a.out)
			}
			if err != nil || !watch {
				return err
			}
		}
		pace.Sleep(ctx, time.Second)
	}
}

// printStatus has no sizes and no lag, since the resource has none.
func printStatus(w io.Writer, s v1alpha1.Status) {
	if s.ClusterID != "" {
		row(w, fmt.Sprintf("Cluster %s, epoch %d, revision %d, as the Etcd resource has it", s.ClusterID, s.Epoch, s.Revision))
		row(w)
		row(w, "NAME", "ROLE", "HEALTH", "LEADER", "VERSION", "REV", "ADDRESS", "ID")
	}
	for _, m := range s.Members {
		role, leader := string(m.Role), "-"
		if m.Arbiter {
			role += " (arbiter)"
		}
		if m.Leader {
			leader = "leader"
		}
		row(w, m.Name, role, string(m.Health), leader, cmp.Or(m.Version, "-"), fmt.Sprint(m.Revision), strings.TrimPrefix(m.ClientURL, "https://"), cmp.Or(m.ID, "-"))
	}
	row(w)
	for _, c := range s.Conditions {
		row(w, c.Type, string(c.Status), c.Message)
	}
	row(w)
	for _, p := range s.Problems {
		row(w, "Wrong: "+p.Message)
	}
	for _, p := range s.Warnings {
		row(w, "Warning: "+p.Message)
	}
	if s.Backup != nil && s.Backup.Last != nil {
		row(w, fmt.Sprintf("Backup: %s, revision %d, %s", timestamp(s.Backup.Last.Time.Time), s.Backup.Last.Revision, s.Backup.Last.Location))
	}
	if s.Step != nil {
		row(w, fmt.Sprintf("Step: %s, since %s: %s", strings.TrimSpace(s.Step.Kind+" "+s.Step.Node), timestamp(s.Step.Since.Time), s.Step.Reason))
	}
	row(w, "Next: "+cmp.Or(s.Next, "the operator has not reported yet"))
}

func viewEvents(ctx context.Context, a *app, k kube, c remote.Command) error {
	since, err := time.ParseDuration(setting(c, "since", "0"))
	if err != nil || since < 0 {
		return misusef("--since must be a duration such as 30s, 5m or 2h")
	}
	list, err := fetch[corev1.EventList](ctx, k.Get().Namespace(metav1.NamespaceDefault).Resource("events").
		Param("fieldSelector", "involvedObject.apiVersion="+v1alpha1.APIVersion))
	if err != nil {
		return err
	}
	events := []cluster.Event{}
	for _, e := range list.Items {
		if since == 0 || time.Since(e.LastTimestamp.Time) <= since {
			events = append(events, cluster.Event{
				Time: e.LastTimestamp.UTC(), By: e.Source.Host, Kind: e.Reason, Message: e.Message, Warning: e.Type == corev1.EventTypeWarning,
			})
		}
	}
	// Within a second, their names keep them in order.
	slices.SortStableFunc(events, func(a, b cluster.Event) int { return a.Time.Compare(b.Time) })
	return show(a.out, setting(c, "output", "text"), events, func(w io.Writer) {
		row(w, "TIME", "BY", "EVENT", "MESSAGE")
		for _, e := range events {
			if e.Warning {
				e.Message = "warning: " + e.Message
			}
			row(w, timestamp(e.Time), cmp.Or(e.By, "-"), e.Kind, e.Message)
		}
	})
}
