package cli

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"quorate.dev/quorate/internal/kube/undo"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/words"
	"quorate.dev/quorate/internal/timeline"
	"quorate.dev/quorate/internal/undelete"
)

// previewLines bounds the keys of one fate that a preview names, unless it is a dry run.
const previewLines = 30

// undeletion is the JSON of an undelete.
type undeletion struct {
	*undo.Plan
	// Outcome is nil if nothing was to be written.
	Outcome *undelete.Outcome `json:"outcome,omitempty"`
}

func (a *app) undeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undelete WHAT",
		Short: "Put deleted keys or objects back into the running cluster",
		Long: `Put WHAT back, with no restart, and touch no other key. Objects keep their UIDs.
A namespace returns with all that was in it, and a definition with its objects.

With no point, each key is as it was just before its last deletion. That looks at
the last day's deletions and, if there are none, further back.



It leaves alone a key that someone creates meanwhile; an object whose controller
is there to make it, unless you name it; a Job's unfinished pod; and Events,
quorate's own keys and Kubernetes' allocators.

These cannot come back, and make it exit 1: an object whose namespace, definition
or owner is gone; a Service whose node port or cluster IP is taken; a volume
without its claim, if that would destroy it; an object that was made anew, while a
volume or a dependent refers to the new one; and a value that the API server might
not read. Objects must lie under /registry/.

Kubernetes takes up to 3 minutes to see that a node port is in use again. The
agent checks that objects have stayed after a minute; a loss gives the event
UndeleteReverted.

` + whatHelp,
		Example: "  quorate undelete namespace/shop\n  quorate undelete --prefix /config/ --at-time \"10m ago\" --overwrite",
	}
	var request undo.Request
	var from since
	at, consent := pointFlags(cmd), consentFlags(cmd)
	cmd.Flags().Var(&from, "since", "only what was deleted after a time: 2026-01-02T15:04:05Z, or 2h")
	cmd.Flags().BoolVar(&request.Overwrite, "overwrite", false, "replace the keys that exist, too")
	cmd.Flags().BoolVar(&request.WithoutLease, "without-lease", false, "put back keys whose lease has ended, which then never expire")
	cmd.MarkFlagsMutuallyExclusive("since", "at-time", "at-revision")
	output, flags := outputFlag(cmd), a.pastFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := flags.readWhat(cmd, args, false); err != nil {
			return err
		}
		return a.withPast(cmd.Context(), flags, true, func(ctx context.Context, p *past) (err error) {
			if why := undo.Protected(p.target.Spans[0].From); why != "" {
				return fmt.Errorf("%s is never put back: %s", p.target.Text, why)
			}
			if request.At, err = at.in(ctx, p.Timeline); err == nil && !time.Time(from.moment).IsZero() {
				request.Since, err = from.after(ctx, p.Timeline, 0)
				request.Since = max(request.Since, 1)
			}
			if request.Target = p.target; err != nil {
				return err
			}
			return a.undelete(ctx, p, request, consent, *output)
		})
	}
	return outlastTerminal(cmd)
}

func (a *app) undelete(ctx context.Context, p *past, request undo.Request, c *consent, output format) (err error) {
	now := p.Timeline
	if now.Member == nil {
		if now, err = timeline.Open(ctx, timeline.Sources{Member: p.member, Scratch: p.Scratch}); err != nil {
			return err
		}
		defer now.Close()
	}
	plan, err := p.Plan(ctx, now, request)
	if err != nil {
		return err
	}
	if len(plan.Items) == 0 {
		return a.nothingToUndelete(ctx, p, undo.Past{Timeline: now}, plan, request.At)
	}
	result, writes := undeletion{Plan: plan}, plan.Count(undo.Returns)+plan.Count(undo.Overwrites)
	lines, agreed := preview(p.target, plan, c.dryRun), false
	if writes == 0 {
		lines = append(lines, "Nothing is to be written.")
	}
	if output == asJSON && (c.dryRun || c.yes) {
		lines = nil
	}
	if writes == 0 {
		a.showPlan(c, lines)
	} else if agreed, err = a.confirm(ctx, c, lines, "Write "+english.Plural(writes, "key", "")+"?"); err != nil {
		return err
	}
	if agreed {
		if result.Outcome, err = a.writeBack(ctx, p, plan); result.Outcome != nil && output == asText && err == nil {
			said := result.Outcome.String()
			if result.Outcome.Written > 0 {
				said += "; checked that what was put back has stayed"
			}
			a.out.sayf("%s", said)
		}
	}
	if output == asJSON {
		a.outcome.details = result
	}
	if lost := plan.Count(undo.Cannot); err == nil && lost > 0 && !c.dryRun {
		err = fmt.Errorf("%s could not come back, as the preview says", english.Plural(lost, "key", ""))
	}
	return err
}

func (a *app) nothingToUndelete(ctx context.Context, p *past, now undo.Past, plan *undo.Plan, at int64) error {
	for _, gap := range plan.Gaps {
		a.warnf("%s", gap)
	}
	switch {
	case at != 0:
		return fmt.Errorf("%s had nothing at revision %d%s", p.target.Text, at, now.Instead(ctx, p.target))
	case now.Exists(ctx, p.target):
		return fmt.Errorf("no deletion of %s is known, and it exists; `quorate changes` shows what happened to it, and --at-time with --overwrite goes back to an older value; %s", p.target.Text, p.Holds())
	}
	return fmt.Errorf("no deletion of %s is known%s; %s", p.target.Text, now.Instead(ctx, p.target), p.Holds())
}

// writeBack leaves the work to the agent. Ctrl-C does not stop it: half of a namespace is worse than all or none.
func (a *app) writeBack(ctx context.Context, p *past, plan *undo.Plan) (*undelete.Outcome, error) {
	req := rpc.Undeletion{ID: rand.Text(), By: p.node.person(), What: fmt.Sprintf("%.300s", clean(p.target.Text))}
	req.Summary = fmt.Sprintf("%d to return and %d to overwrite, %s", plan.Count(undo.Returns), plan.Count(undo.Overwrites), plan.AsOf)
	file := undelete.PlanOf(p.node.dir, req.ID)
	if err := file.Save(undelete.Header{Cluster: p.node.Record.Epoch.Cluster, Objects: plan.HasObjects()}, plan.Steps(ctx)); err != nil {
		return nil, fmt.Errorf("nothing was written: %w", err)
	}
	defer context.AfterFunc(ctx, func() { a.err.sayf("the undelete goes on in the agent, and `quorate operations` shows its outcome") })()
	op, err := a.operate(context.WithoutCancel(ctx), p.node, rpc.OperationRequest{ID: req.ID, Undelete: &req})
	if err != nil && !rpc.Unavailable(err) {
		file.Remove()
	}
	return op.Undeleted, err
}

func preview(target undo.Target, plan *undo.Plan, whole bool) []string {
	lines := []string{fmt.Sprintf("Undelete %s, %s.", target.Text, plan.AsOf)}
	for _, group := range []struct {
		fate  undo.Fate
		title string
	}{{undo.Returns, "Returns"}, {undo.Overwrites, "Is overwritten"}, {undo.LeftAlone, "Is left alone"}, {undo.Cannot, "Cannot come back"}} {
		count, named := plan.Count(group.fate), 0
		if count > 0 {
			lines = append(lines, fmt.Sprintf("%s (%d):", group.title, count))
		}
		for _, item := range plan.Items {
			if item.Fate != group.fate || named == previewLines && !whole {
				continue
			}
			line := "  " + words.Escape(undo.Name(item.Key), false)
			if named++; item.Why != "" {
				line += ": " + item.Why
			}
			lines = append(lines, line)
		}
		if named < count {
			lines = append(lines, fmt.Sprintf("  and %d more, which --dry-run lists", count-named))
		}
	}
	for _, note := range plan.Notes {
		lines = append(lines, "Note: "+note+".")
	}
	for _, gap := range plan.Gaps {
		lines = append(lines, "Gap: "+gap.String()+".")
	}
	return lines
}
